package worker

import (
	"context"
	"io"
	"sync"
	"time"
)

// EventKind is what happened to a VM.
type EventKind int

// The kinds of event.
const (
	// Wrote carries console output.
	Wrote EventKind = iota
	// Ready says that a source's agent answers, or that a clone's restore is complete.
	Ready
	// Stopped is a VM's last event.
	Stopped
)

// Event is news of one VM.
type Event struct {
	VM            int
	Kind          EventKind
	Console       []byte `json:",omitempty"`
	Detail, Error string `json:",omitempty"`
}

const (
	// maxBacklog bounds a console's unread output. More is dropped: a VP that waited could not be stopped.
	maxBacklog = 1 << 20
	// gatherTime turns the single bytes of a UART into few messages.
	gatherTime = 10 * time.Millisecond
)

// outbox keeps events in order until they are fetched, without making their senders wait.
type outbox struct {
	wake chan struct{}

	mu    sync.Mutex
	queue []*Event
	// growing holds the queued event to which each VM's console still adds.
	growing map[int]*Event
}

func newOutbox() *outbox { return &outbox{wake: make(chan struct{}, 1), growing: map[int]*Event{}} }

// take waits for events, and returns all that are queued.
func (o *outbox) take(ctx context.Context) ([]*Event, error) {
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-o.wake:
		time.Sleep(gatherTime)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	batch := o.queue
	o.queue = nil
	clear(o.growing)
	return batch, nil
}

func (o *outbox) send(e Event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.enqueue(&e)
}

func (o *outbox) enqueue(e *Event) {
	if len(o.queue) == 0 {
		o.wake <- struct{}{} // It has room: take empties the queue only after it has emptied wake.
	}
	o.queue = append(o.queue, e)
	delete(o.growing, e.VM)
}

func (o *outbox) console(vm int) io.Writer { return consoleWriter{o, vm} }

type consoleWriter struct {
	*outbox
	vm int
}

func (w consoleWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	e := w.growing[w.vm]
	if e == nil {
		e = &Event{VM: w.vm, Kind: Wrote}
		w.enqueue(e)
		w.growing[w.vm] = e
	}
	if len(e.Console) < maxBacklog {
		e.Console = append(e.Console, p...)
	} else {
		e.Detail = "some console output was dropped, because it was read too slowly"
	}
	return len(p), nil
}
