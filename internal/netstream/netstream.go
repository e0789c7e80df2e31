// Package netstream carries Ethernet frames on a byte stream, as QEMU's "-netdev stream" and passt do: each frame follows its
// length, which is 32 bits and big-endian.
package netstream

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

const (
	// MaxFrame is the longest frame: Linux's largest MTU, with an Ethernet header and a VLAN tag.
	MaxFrame   = 65535 + 18
	lengthSize = 4
)

// ErrTooLong means that the stream is out of step, or is not one of frames.
var ErrTooLong = errors.New("a frame is longer than Ethernet allows")

// Append adds a frame to a stream.
func Append(stream, frame []byte) []byte {
	return append(binary.BigEndian.AppendUint32(stream, uint32(len(frame))), frame...)
}

// Reader splits a stream into frames.
type Reader struct{ stream *bufio.Reader }

// NewReader reads ahead of the frames that it has returned.
func NewReader(stream io.Reader) *Reader {
	return &Reader{bufio.NewReaderSize(stream, lengthSize+MaxFrame)}
}

// Next returns a frame, which is valid until the next call. The error of a stream that ends, even inside a frame, is io.EOF.
func (r *Reader) Next() ([]byte, error) {
	header, err := r.stream.Peek(lengthSize)
	if err != nil {
		return nil, err
	}
	length := binary.BigEndian.Uint32(header)
	if length > MaxFrame {
		return nil, fmt.Errorf("%w: %d bytes", ErrTooLong, length)
	}
	whole, err := r.stream.Peek(lengthSize + int(length))
	if err != nil {
		return nil, err
	}
	_, err = r.stream.Discard(len(whole))
	return whole[lengthSize:], err
}
