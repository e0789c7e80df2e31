// Package frame carries records over a byte stream that a snapshot may cut at any byte.
//
// A frame is one line: "cc1 ", the payload's CRC-32 (IEEE) as eight hex digits, a space and the payload.
// A newline goes before it as well as after, which ends whatever half frame came earlier.
package frame

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"time"
)

const headerSize = len("cc1 01234567 ")

func header(payload []byte) []byte {
	return fmt.Appendf(nil, "cc1 %08x ", crc32.ChecksumIEEE(payload))
}

// Encode frames a payload, which holds no newline.
func Encode(payload []byte) []byte {
	return bytes.Join([][]byte{{'\n'}, header(payload), payload, {'\n'}}, nil)
}

// Reader yields the payloads of whole frames, and drops everything else.
type Reader struct {
	lines *bufio.Reader
	began time.Time
}

// NewReader reads frames whose payload has at most limit bytes.
func NewReader(r io.Reader, limit int) *Reader {
	return &Reader{lines: bufio.NewReaderSize(r, headerSize+limit+1)}
}

// Next returns the next payload, which is valid until the following call.
func (r *Reader) Next() ([]byte, error) {
	overlong := false
	for {
		if _, err := r.lines.Peek(1); err != nil {
			return nil, err
		}
		r.began = time.Now()
		line, err := r.lines.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			overlong = true
			continue
		}
		if err != nil {
			return nil, err
		}
		if !overlong && len(line) > headerSize {
			payload := line[headerSize : len(line)-1]
			if bytes.Equal(line[:headerSize], header(payload)) {
				return payload, nil
			}
		}
		overlong = false
	}
}

// Began returns when the first byte of the last frame was seen.
func (r *Reader) Began() time.Time { return r.began }
