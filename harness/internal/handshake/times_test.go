package handshake

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

func TestThePartsAddUpWhateverTheGuestClaims(t *testing.T) {
	span := func(part string, us int64) protocol.Span { return protocol.Span{Part: part, Microseconds: us} }
	times := newLedger()
	times.book("connect", times.began.Add(1500*time.Nanosecond), nil)
	times.book("repair", times.began.Add(101*time.Microsecond), []protocol.Span{span("a", 30), span("b", -5)})
	times.book("commit", times.began.Add(151*time.Microsecond), []protocol.Span{span("c", 10), span("d", math.MaxInt64), span("e", 1)})
	assert.Equal(t, []protocol.Span{
		span("connect", 1), span("repair/a", 30), span("repair/b", 0), span("repair/transport", 70),
		span("commit/c", 10), span("commit/d", 40), span("commit/e", 0), span("commit/transport", 0),
	}, times.spans)
	assert.EqualValues(t, 151, times.total)
}
