// Package kick interrupts a thread that is inside a hypervisor's run call.
package kick

import (
	"context"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// The pause between repeated signals doubles from the first of these to the second.
const (
	firstPause = 50 * time.Microsecond
	lastPause  = 10 * time.Millisecond
)

// WhenDone pins the calling goroutine to its thread. Once ctx is done, it calls mark and then signals
// that thread. A signal that lands between two run calls is lost, so mark must make the next one return.
// If mark is nil, the signal is repeated until release instead.
//
// The same goroutine calls release, after which neither mark nor the signal is still to come.
func WhenDone(ctx context.Context, mark func()) (release func()) {
	runtime.LockOSThread()
	thread := unix.Gettid()
	sent, released := make(chan struct{}), make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(sent)
		// The Go runtime preempts with SIGURG, so it has a handler and stray ones mean nothing. The call
		// cannot fail: the thread lives until release, and standard signals need no queue.
		signal := func() { _ = unix.Tgkill(unix.Getpid(), thread, unix.SIGURG) }
		if mark != nil {
			mark()
			signal()
			return
		}
		for pause := firstPause; ; pause = min(2*pause, lastPause) {
			signal()
			select {
			case <-released:
				return
			case <-time.After(pause):
			}
		}
	})
	return func() {
		close(released)
		if !stop() {
			<-sent
			unix.Gettid() // A pending signal is delivered on the way back from any system call.
		}
		runtime.UnlockOSThread()
	}
}
