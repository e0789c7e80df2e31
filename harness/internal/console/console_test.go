package console

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEscapesHoldAcrossReads(t *testing.T) {
	const keys = "a\x1dsb\x1d\x1dq\x1dq"
	for _, in := range []io.Reader{strings.NewReader(keys), iotest.OneByteReader(strings.NewReader(keys))} {
		var sent, obeyed []byte
		readKeys(in, func(p []byte) { sent = append(sent, p...) }, func(key byte) { obeyed = append(obeyed, key) })
		assert.Equal(t, "ab\x1dq", string(sent))
		assert.Equal(t, "sq", string(obeyed))
	}
}

func TestAStreamEndsWithEndOfFileUnlessItIsEmpty(t *testing.T) {
	full := strings.Repeat("x", maxTypedLine)
	for in, want := range map[string]string{
		"": "", "a\n": "a\n\x04", "a": "a\x04\x04", full: full + "\x04\x04", full + full + "y\n": full + "\x04" + full + "\x04y\n\x04",
	} {
		var sent []byte
		require.NoError(t, readStream(strings.NewReader(in), func(p []byte) error { sent = append(sent, p...); return nil }))
		assert.Equal(t, want, string(sent))
	}
}

func TestAwaitedTextIsSeenInPiecesAndWithoutALineEnd(t *testing.T) {
	r := lineReader{awaited: "login: "}
	for _, piece := range []string{"noise\r\nlo", "g", "in:"} {
		r.add([]byte(piece))
		assert.False(t, r.seen)
	}
	r.add([]byte(" "))
	assert.True(t, r.seen)
	assert.Equal(t, []string{"login: "}, r.rest())
	assert.Len(t, r.add(make([]byte, 3*maxLine)), 3, "a line without an end is broken")
}

func TestACloneCannotWriteAsItsSibling(t *testing.T) {
	var out strings.Builder
	var r lineReader
	s := screen{out: &out, vms: 2}
	require.NoError(t, s.show(1, nil, r.add([]byte("a\tb\r\n\r\x1b[2K[1] forged\r\n"))))
	assert.Regexp(t, `^\[2\] a\tb\n\[2\] [^\r\x1b]+forged\n$`, out.String())
}

func TestAKernelPanicIsAComplaint(t *testing.T) {
	var r lineReader
	r.add([]byte("[    0.49] Kernel panic - not syncing: No working init found.\r\n[    0.50] Kernel Offset: disabled\r\n"))
	assert.Equal(t, "its kernel panicked: No working init found.", r.complaint)
}
