// Command server keeps a key that it draws through the vDSO, where the kernel has that.
package main

import (
	"crypto/rand"
	"os"
	"time"
)

var key = make([]byte, 40)

func main() {
	rand.Read(key)
	if err := os.WriteFile("/tmp/started", nil, 0o644); err != nil {
		panic(err)
	}
	switch {
	case len(os.Args) == 1:
	case os.Args[1] == "hoard":
		hoard()
	case os.Args[1] == "box":
		box()
	}
	time.Sleep(time.Hour)
}
