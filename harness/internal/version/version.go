// Package version names this build.
package version

import "runtime/debug"

// stamped is set by the Makefile, with -ldflags=-X.
var stamped string

// String returns the release, or the commit of a build from a checkout.
func String() string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
