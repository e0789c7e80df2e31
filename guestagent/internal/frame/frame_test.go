package frame

import (
	"bytes"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const limit = 64

func readAll(t *testing.T, parts ...[]byte) (payloads []string) {
	reader := NewReader(iotest.OneByteReader(bytes.NewReader(slices.Concat(parts...))), limit)
	for {
		payload, err := reader.Next()
		if err != nil {
			require.ErrorIs(t, err, io.EOF)
			return payloads
		}
		payloads = append(payloads, string(payload))
	}
}

var first, next = Encode([]byte(`{"first":1}`)), Encode([]byte("next"))

func TestTheChecksumIsTheCommonCRC32(t *testing.T) {
	assert.Equal(t, "\ncc1 cbf43926 123456789\n", string(Encode([]byte("123456789"))))
}

func TestACutAtAnyByteCostsOnlyThatFrame(t *testing.T) {
	for cut := 2; cut < len(first)-1; cut++ {
		assert.Equal(t, []string{"next"}, readAll(t, first[:cut], next), "the first %d bytes", cut)
		assert.Equal(t, []string{"next"}, readAll(t, first[cut:], next), "all but the first %d bytes", cut)
	}
	assert.Equal(t, []string{`{"first":1}`, "next"}, readAll(t, first[:len(first)-1], next), "only the newline was lost")
	assert.Empty(t, readAll(t, first[:len(first)-1]))
}

func TestAChangeOfAnyBitCostsOnlyThatFrame(t *testing.T) {
	for bit := range 8 * len(first) {
		damaged := slices.Clone(first)
		damaged[bit/8] ^= 1 << (bit % 8)
		assert.Equal(t, []string{"next"}, readAll(t, damaged, next), "bit %d", bit)
	}
}

func TestTheLimit(t *testing.T) {
	longest := strings.Repeat("x", limit)
	assert.Equal(t, []string{longest, "next"}, readAll(t, Encode([]byte(longest)), Encode([]byte(longest+"x")), next))
	// The end of an overlong line is no frame, even where it starts just as the buffer does.
	assert.Equal(t, []string{"next"}, readAll(t, bytes.Repeat([]byte("x"), headerSize+limit+1), first[1:], next))
}

func FuzzReader(f *testing.F) {
	for _, seed := range [][]byte{nil, first, first[:9], []byte("cc1 00000000 \n"), bytes.Repeat([]byte{0xff}, 3*limit)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, noise []byte) {
		payloads := readAll(t, noise, next)
		require.NotEmpty(t, payloads)
		assert.Equal(t, "next", payloads[len(payloads)-1])
		for _, payload := range payloads[:len(payloads)-1] {
			assert.Contains(t, "\n"+string(noise)+"\n", string(Encode([]byte(payload))))
		}
	})
}
