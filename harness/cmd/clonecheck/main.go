//go:build linux && (amd64 || arm64)

// Command clonecheck tells whether a VMM clones virtual machines correctly.
package main

import "os"

func main() { os.Exit(play(os.Args[1:])) }
