package protocol

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/internal/frame"
)

// MaxMessageBytes limits the JSON of one message. A longer frame is dropped like a damaged one.
const MaxMessageBytes = 16 << 10

// Fits says whether a message leaves room in a frame for the fields that are added to it on its way.
func (m Message) Fits() bool {
	const reserved = 2 << 10
	payload, err := json.Marshal(m)
	defer clear(payload)
	return err == nil && len(payload) <= MaxMessageBytes-reserved
}

// ErrMalformed is wrapped by the error for a whole frame that is not a message of this version.
var ErrMalformed = errors.New("malformed message")

// Stream sends and receives messages on a connection.
type Stream struct {
	writer io.Writer
	frames *frame.Reader
}

// NewStream starts on a connection at any byte: what precedes the first whole frame is dropped.
func NewStream(conn io.ReadWriter) *Stream {
	return &Stream{writer: conn, frames: frame.NewReader(conn, MaxMessageBytes)}
}

// Send stamps the message with the protocol version and writes it.
func (s *Stream) Send(message Message) error {
	message.Version = Version
	payload, err := json.Marshal(message)
	if err != nil {
		return err
	}
	if len(payload) > MaxMessageBytes {
		return fmt.Errorf("a %s of %d bytes is over the limit of %d", message.Type, len(payload), MaxMessageBytes)
	}
	_, err = s.writer.Write(frame.Encode(payload))
	return err
}

// Receive reads the next message. After ErrMalformed the stream is still usable, and the message holds
// the fields that could be read.
func (s *Stream) Receive() (Message, error) {
	var message Message
	payload, err := s.frames.Next()
	if err != nil {
		return message, err
	}
	// The reader's buffer lives as long as the connection, and a later snapshot should hold no seed and no data.
	defer clear(payload)
	if err := json.Unmarshal(payload, &message); err != nil {
		return message, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	if message.Version != Version {
		return message, fmt.Errorf("%w: protocol version %d, where this side speaks %d", ErrMalformed, message.Version, Version)
	}
	if message.Type == "" || message.Transaction == "" {
		return message, fmt.Errorf("%w: no type or no transaction", ErrMalformed)
	}
	return message, nil
}

// Began returns when the last message began to arrive. On a serial line that is long before its end.
func (s *Stream) Began() time.Time { return s.frames.Began() }
