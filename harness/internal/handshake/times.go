package handshake

import (
	"fmt"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// ledger divides the time since it began into spans that add up to its total.
type ledger struct {
	began time.Time
	spans []protocol.Span
	total int64
}

func newLedger() *ledger { return &ledger{began: time.Now()} }

// book gives a phase the time up to its end. If the guest reported parts of it, the rest is the phase's transport. The
// guest measures with another clock, and is not trusted, so a part gets at most what is left.
func (l *ledger) book(phase string, end time.Time, parts []protocol.Span) {
	left := end.Sub(l.began).Microseconds() - l.total
	l.total += left
	for _, part := range parts {
		took := min(max(part.Microseconds, 0), left)
		l.spans = append(l.spans, protocol.Span{Part: fmt.Sprintf("%s/%.40s", phase, part.Part), Microseconds: took})
		left -= took
	}
	if len(parts) > 0 {
		phase += "/transport"
	}
	l.spans = append(l.spans, protocol.Span{Part: phase, Microseconds: left})
}

func spansOf(steps []protocol.StepResult) (spans []protocol.Span) {
	for _, step := range steps {
		spans = append(spans, protocol.Span{Part: string(step.Step), Microseconds: step.Microseconds})
	}
	return spans
}
