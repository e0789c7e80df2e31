//go:build !amd64

package observer

import (
	"errors"
	"runtime"
)

// checkArch keeps Serve from starting, so nothing below is reached.
func checkArch() error { return errors.New("the observer does not support " + runtime.GOARCH) }

var (
	requests        map[uint32]Request
	legacyFileCalls map[uint32]fileCall
)

func (thread) setArgument(int, uint64) error { return checkArch() }
func (thread) setResult(int64, bool) error   { return checkArch() }
func (Host) onlyPairsClocks(Request) bool    { panic(checkArch()) }
func (Host) hide(*pending)                   { panic(checkArch()) }
func (*pending) work() map[string]bool       { panic(checkArch()) }
func (*watch) watchClocks(*pending)          { panic(checkArch()) }
func (*watch) noteClockSet(*pending)         { panic(checkArch()) }
func (*watch) readOffset(*pending) bool      { panic(checkArch()) }
func (*watch) expireTimer(*pending)          { panic(checkArch()) }
func (*watch) keepOut(*pending)              { panic(checkArch()) }
