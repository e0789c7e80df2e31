//go:build !amd64

package auditprobe

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// sysOpen is no call's number, so a filter with it is refused and nothing below is reached.
const sysOpen = ^uint32(0)

const unsupported = "the audit does not support " + runtime.GOARCH

func stackPointer(*unix.PtraceRegs) uint64 { panic(unsupported) }
func followsCall([]byte) bool              { panic(unsupported) }
