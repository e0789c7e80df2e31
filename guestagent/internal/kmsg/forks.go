package kmsg

import (
	"slices"
	"sync"
	"time"
)

// Forks remembers what a log has said of virtual machine forks since a mark.
type Forks struct {
	mu     sync.Mutex
	log    *Log
	forked bool
	// marked is the log's number of overruns at the mark.
	marked int
	// broken is a failed read, which may have cost a record.
	broken error
	follow sync.Once
}

// WatchForks takes the log over.
func WatchForks(log *Log) *Forks { return &Forks{log: log} }

// Mark forgets all that has been logged so far.
func (f *Forks) Mark() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.forked, f.marked, f.broken = false, f.log.overruns, nil
	return f.log.SkipToEnd()
}

// Seen says whether the kernel has reseeded for a fork, and whether records were overwritten before they were
// read. If there has been no fork, it first waits at most patience for a record.
func (f *Forks) Seen(patience time.Duration) (forked, missed bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.forked {
		patience = 0
	}
	records, err := f.log.Read(patience)
	if err != nil {
		f.broken = err
	}
	f.forked = f.forked || slices.ContainsFunc(records, Record.IsForkReseed)
	return f.forked, f.log.overruns != f.marked, f.broken
}

// Follow reads each record as it comes, for as long as the process lives, so that later ones cannot overwrite it.
func (f *Forks) Follow() {
	f.follow.Do(func() {
		go func() {
			for f.log.await(time.Hour) == nil {
				if _, _, err := f.Seen(0); err != nil {
					return
				}
			}
		}()
	})
}
