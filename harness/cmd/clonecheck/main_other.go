//go:build !linux || !(amd64 || arm64)

package main

import (
	"fmt"
	"os"
	"runtime"
)

func main() {
	fmt.Fprintf(os.Stderr, "clonecheck runs on Linux on x86-64 and arm64 only, and this is %s/%s. Run it on such a host or in such a VM.\n", runtime.GOOS, runtime.GOARCH)
	os.Exit(3)
}
