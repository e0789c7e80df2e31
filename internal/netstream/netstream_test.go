package netstream_test

import (
	"bytes"
	"io"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/internal/netstream"
)

func TestFramesFollowTheirLengths(t *testing.T) {
	longest := make([]byte, netstream.MaxFrame)
	stream := netstream.Append([]byte("\x00\x00\x00\x02hi"), longest)
	frames := netstream.NewReader(iotest.HalfReader(bytes.NewReader(netstream.Append(stream, append(longest, 0)))))
	for _, want := range [][]byte{[]byte("hi"), longest} {
		frame, err := frames.Next()
		require.NoError(t, err)
		assert.Equal(t, want, frame)
	}
	_, err := frames.Next()
	require.ErrorIs(t, err, netstream.ErrTooLong)

	_, err = netstream.NewReader(bytes.NewReader(stream[:5])).Next()
	assert.ErrorIs(t, err, io.EOF)
}

func FuzzReader(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x02hi\x00\x00\x00\x00\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		var again []byte
		for frames := netstream.NewReader(bytes.NewReader(stream)); ; {
			frame, err := frames.Next()
			if err != nil {
				break
			}
			again = netstream.Append(again, frame)
		}
		assert.True(t, bytes.HasPrefix(stream, again))
	})
}
