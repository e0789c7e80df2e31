package probe

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/mdlayher/vsock"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// StartConsoleCounter has a VP write "{N:XX}" to the console without a break, where N counts from 0 and XX is the
// first byte of the generation ID. A record has left the guest before the ID is read for the next.
var StartConsoleCounter = define("start-console-counter", func(s *server, vp int) (None, error) {
	console, err := unix.Open("/dev/ttyS0", unix.O_WRONLY|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return None{}, fmt.Errorf("opening the console: %w", err)
	}
	var stop atomic.Bool
	wait := startOnEach([]int{vp}, func(int) (_ None, err error) {
		for n := 0; !stop.Load() && err == nil; n++ {
			var id protocol.Generation
			if s.device != nil {
				id, _ = s.device.Read()
			}
			err = writeAndDrain(console, fmt.Appendf(nil, "{%d:%02x}", n, id[0]))
		}
		return None{}, errors.Join(err, unix.Close(console))
	})
	s.stopCounter = func() error {
		stop.Store(true)
		_, err := wait()
		return err
	}
	return None{}, nil
})

func writeAndDrain(tty int, text []byte) error {
	for {
		var err error
		if len(text) > 0 {
			var n int
			n, err = unix.Write(tty, text)
			text = text[max(n, 0):]
		} else if err = unix.IoctlSetInt(tty, unix.TCSBRK, 1); err == nil {
			return nil
		}
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// StopConsoleCounter returns once the console counter's last record is out.
var StopConsoleCounter = define("stop-console-counter", func(s *server, _ None) (None, error) {
	if s.stopCounter == nil {
		return None{}, errors.New("no console counter was started")
	}
	return None{}, s.stopCounter()
})

// Connections counts the connections that the probe is blocked on or using, the caller's included.
var Connections = define("connections", func(s *server, _ None) (int, error) { return int(s.connections.Load()), nil })

// Stream connects to a vsock port of the host and sends it bytes that count upwards. With a length it
// returns what the host sends back. Without one it returns at once, and sends until the connection ends.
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
			for err == nil {
				_, err = conn.Write(counting)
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
}

// ReadFile returns the text of a small file, such as one in /proc.
var ReadFile = define("read-file", func(_ *server, path string) (string, error) {
	text, err := os.ReadFile(path)
	return string(text), err
})
