package setup

import (
	"fmt"
	"sync"
	"time"
)

// Busy tells the user now and then that a step is still under way. Nothing is written after done has returned.
func (s *Setup) Busy(step string) (done func()) {
	const first, longest = 10 * time.Second, time.Minute
	if s.options.Progress == nil {
		return func() {}
	}
	stop, started := make(chan struct{}), time.Now()
	var teller sync.WaitGroup
	teller.Go(func() {
		for wait := first; ; wait = min(time.Since(started), longest) {
			select {
			case <-stop:
				return
			case <-time.After(wait):
				fmt.Fprintf(s.options.Progress, "Still %s (%v).\n", step, time.Since(started).Round(time.Second))
			}
		}
	})
	return func() {
		close(stop)
		teller.Wait()
	}
}
