package probe

import (
	"io"
	"os"
	"sync"
	"time"

	"github.com/mdlayher/vsock"
)

// Connections counts the connections that the probe is blocked on or using, the caller's included.
var Connections = define("connections", func(s *server, _ None) (int, error) { return int(s.connections.Load()), nil })

// Stream connects to a vsock port of the host and sends it bytes that count upwards. With a length it
// returns what the host sends back. Without one it returns at once, and keeps the connection until it ends.
var Stream = define("stream", func(s *server, stream HostStream) ([]byte, error) {
	conn, err := vsock.Dial(vsock.Host, stream.Port, nil)
	if err != nil {
		return nil, err
	}
	counting := make([]byte, max(stream.Length, 256))
	for i := range counting {
		counting[i] = byte(i)
	}
	if stream.Length == 0 {
		s.connections.Add(1)
		go func() {
			defer s.connections.Add(-1)
			defer conn.Close()
			use := conn.Write
			if stream.Idle {
				use = conn.Read
			}
			for err == nil {
				_, err = use(counting)
			}
		}()
		return nil, nil
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		return nil, err
	}
	if _, err := conn.Write(counting[:stream.Length]); err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(conn, int64(stream.Length)))
})

// HostStream is the argument of Stream.
type HostStream struct {
	Port   uint32
	Length int
	// Idle makes a stream without a length wait in a read, and send nothing.
	Idle bool
}

// numberList is the numbers that the host has sent, in the order of their arrival.
type numberList struct {
	mu      sync.Mutex
	arrived []int
}

// AddNumber records a number. Sent many times without waiting, it makes numbered input.
var AddNumber = define("add-number", func(s *server, number int) (None, error) {
	s.numbers.mu.Lock()
	defer s.numbers.mu.Unlock()
	s.numbers.arrived = append(s.numbers.arrived, number)
	return None{}, nil
})

// TakeNumbers returns the numbers that have arrived since it was last called.
var TakeNumbers = define("take-numbers", func(s *server, _ None) (arrived []int, _ error) {
	s.numbers.mu.Lock()
	defer s.numbers.mu.Unlock()
	arrived, s.numbers.arrived = s.numbers.arrived, nil
	return arrived, nil
})

// ReadFile returns the text of a small file, such as one in /proc.
var ReadFile = define("read-file", func(_ *server, path string) (string, error) {
	text, err := os.ReadFile(path)
	return string(text), err
})
