package vmcmd

import (
	"encoding/json"
	"io"
	"sync"
	"time"
)

type eventKind int

const (
	wrote eventKind = iota
	// ready says that a source's agent answers, or that a clone's restore is complete.
	ready
	// stopped is a VM's last event.
	stopped
	// captured answers a request to capture.
	captured
)

// event is a message from an engine.
type event struct {
	VM            int
	Kind          eventKind
	Console       []byte `json:",omitempty"`
	Detail, Error string `json:",omitempty"`
}

const (
	// maxBacklog bounds a console's unread output. More is dropped: a VP that waited could not be stopped.
	maxBacklog = 1 << 20
	// gatherTime turns the single bytes of a UART into few messages.
	gatherTime = 10 * time.Millisecond
)

// outbox sends events in order, without making their senders wait.
type outbox struct {
	wake, closing, done chan struct{}

	mu    sync.Mutex
	queue []*event
	// growing holds the queued event to which each VM's console still adds.
	growing map[int]*event
}

func newOutbox(out io.Writer) *outbox {
	o := &outbox{wake: make(chan struct{}, 1), closing: make(chan struct{}), done: make(chan struct{}), growing: map[int]*event{}}
	go func() {
		defer close(o.done)
		encoder := json.NewEncoder(out)
		for last := false; !last; {
			select {
			case <-o.wake:
				time.Sleep(gatherTime)
			case <-o.closing:
				last = true
			}
			for _, e := range o.take() {
				_ = encoder.Encode(e) // A reader that has gone ends the requests too.
			}
		}
	}()
	return o
}

func (o *outbox) take() []*event {
	o.mu.Lock()
	defer o.mu.Unlock()
	batch := o.queue
	o.queue = nil
	clear(o.growing)
	return batch
}

func (o *outbox) send(e event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.enqueue(&e)
}

func (o *outbox) enqueue(e *event) {
	o.queue = append(o.queue, e)
	delete(o.growing, e.VM)
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

// close sends what is queued.
func (o *outbox) close() {
	close(o.closing)
	<-o.done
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
		e = &event{VM: w.vm, Kind: wrote}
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
