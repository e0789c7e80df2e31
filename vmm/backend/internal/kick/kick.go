// Package kick interrupts a thread that is inside a hypervisor's run call.
package kick

import (
	"context"
	"runtime"

	"golang.org/x/sys/unix"
)

// WhenDone pins the calling goroutine to its thread. Once ctx is done, it calls mark and then signals
// that thread. A signal that lands between two run calls is lost, so mark must make the next one return.
//
// The same goroutine calls release, after which neither mark nor the signal is still to come.
func WhenDone(ctx context.Context, mark func()) (release func()) {
	runtime.LockOSThread()
	thread := unix.Gettid()
	sent := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(sent)
		mark()
		// The Go runtime preempts with SIGURG, so it has a handler and stray ones mean nothing. The call
		// cannot fail: the thread lives until release, and standard signals need no queue.
		_ = unix.Tgkill(unix.Getpid(), thread, unix.SIGURG)
	})
	return func() {
		if !stop() {
			<-sent
			unix.Gettid() // A pending signal is delivered on the way back from any system call.
		}
		runtime.UnlockOSThread()
	}
}
