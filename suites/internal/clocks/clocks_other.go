//go:build !amd64

package clocks

import "github.com/clonecheck/clonecheck/harness"

var scaledTSC, readBack, readBackOutside = needsTSC, needsTSC, needsTSC

func needsTSC(t *harness.T) { t.Unavailablef("the case changes the TSC, which only x86-64 has") }
