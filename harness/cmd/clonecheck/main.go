//go:build linux && amd64

// Command clonecheck tells whether a VMM clones virtual machines correctly.
package main

import (
	"os"

	"github.com/clonecheck/clonecheck/harness/internal/cli"
)

func main() { os.Exit(cli.Main()) }
