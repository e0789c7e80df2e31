package lab

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/yamux"
)

// Each call is one yamux stream of frames: a kind, a 32-bit length and a payload. Both ends are the
// same binary, so the format has no version.
type frameKind byte

const (
	frameRequest frameKind = iota + 1 // request
	frameResult                       // result
	frameStdout                       // bytes
	frameStderr                       // bytes
	frameSignal                       // one byte
	frameEntry                        // entry
	frameData                         // a 64-bit offset in the last entry, then bytes
)

const (
	frameHeader = 5
	maxFrame    = 4 << 20
	chunkSize   = 128 << 10
)

type operation string

const (
	opSetClock operation = "clock"
	opRun      operation = "run"
	opStdin    operation = "stdin"
	opRunDelay operation = "run-delay"
	opCopyIn   operation = "copy-in"
	opCopyOut  operation = "copy-out"
)

type request struct {
	Op        operation
	Path, Dir string
	Args, Env []string
	HasStdin  bool
	Keep      bool
	Seed      string
	PID       int
	UnixNano  int64
}

type result struct {
	Message string // "" for success
	Errno   syscall.Errno
	Value   int
}

// remoteError is a failure at the other end. Of its causes, only "not found" is passed to errors.Is:
// the lab running out of room must not look like a full disk on the host.
type remoteError result

func (e remoteError) Error() string { return e.Message }

func (e remoteError) Is(target error) bool { return e.Errno == syscall.ENOENT && e.Errno.Is(target) }

func sessionConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	// The watchdog alone decides when the lab has been too slow.
	config.EnableKeepAlive = false
	config.ConnectionWriteTimeout = 24 * time.Hour
	config.StreamOpenTimeout = 0
	config.MaxStreamWindowSize = 1 << 20
	config.LogOutput = io.Discard
	return config
}

type stream struct {
	conn    net.Conn
	sending sync.Mutex
	buffer  []byte
}

func newStream(conn net.Conn) *stream { return &stream{conn: conn} }

// interrupt fails the stream's pending and later reads and writes.
func (s *stream) interrupt() { _ = s.conn.SetDeadline(time.Unix(1, 0)) }

// abandon ends the stream without waiting for a lab that may be frozen.
func (s *stream) abandon() {
	s.interrupt()
	go s.conn.Close()
}

func (s *stream) send(kind frameKind, payload []byte) error {
	frame := make([]byte, frameHeader, frameHeader+len(payload))
	frame[0] = byte(kind)
	binary.BigEndian.PutUint32(frame[1:], uint32(len(payload)))
	s.sending.Lock()
	defer s.sending.Unlock()
	_, err := s.conn.Write(append(frame, payload...))
	return err
}

func (s *stream) sendJSON(kind frameKind, value any) error {
	payload, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return s.send(kind, payload)
}

// sendResult is a call's last word, so a failure to send it has nowhere to go.
func (s *stream) sendResult(err error) {
	var r result
	if err != nil {
		r.Message = err.Error()
		r.Errno, _ = errors.AsType[syscall.Errno](err)
	}
	_ = s.sendJSON(frameResult, r)
}

// receive returns the next frame, which is valid until the next call. It reads nothing beyond it.
func (s *stream) receive() (frameKind, []byte, error) {
	var header [frameHeader]byte
	if _, err := io.ReadFull(s.conn, header[:]); err != nil {
		return 0, nil, err
	}
	size := int(binary.BigEndian.Uint32(header[1:]))
	if size > maxFrame {
		return 0, nil, fmt.Errorf("a frame of %d bytes is over the limit of %d", size, maxFrame)
	}
	if size > len(s.buffer) {
		s.buffer = make([]byte, size)
	}
	_, err := io.ReadFull(s.conn, s.buffer[:size])
	return frameKind(header[0]), s.buffer[:size], err
}

func (s *stream) value() (int, error) {
	kind, payload, err := s.receive()
	if err != nil {
		return 0, err
	}
	return decodeResult(kind, payload)
}

func (s *stream) result() error {
	_, err := s.value()
	return err
}

// decodeResult returns -1 with any error, as Run does for an unknown exit code.
func decodeResult(kind frameKind, payload []byte) (int, error) {
	if kind != frameResult {
		return -1, fmt.Errorf("unexpected frame of kind %d", kind)
	}
	var r result
	if err := json.Unmarshal(payload, &r); err != nil {
		return -1, err
	}
	if r.Message != "" {
		return -1, remoteError(r)
	}
	return r.Value, nil
}
