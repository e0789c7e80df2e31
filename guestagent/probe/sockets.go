package probe

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mdlayher/vsock"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/transport"
)

// The guest's vsock ports that ListenEcho opens.
const (
	EchoPort = 5000
	// KeepPort never closes a socket, like a program that has not noticed the end of its connection.
	KeepPort = 5001
)

// socketState is the probe's vsock connections beside those of its own requests.
type socketState struct {
	listening sync.Once
	mu        sync.Mutex
	kept      []net.Conn
	// stopLetters ends SendLetters, and returns its failures.
	stopLetters func() ([]string, error)
}

// echo counts the connection until it ends.
func (s *server) echo(conn net.Conn) {
	s.connections.Add(1)
	defer s.connections.Add(-1)
	_, _ = io.Copy(conn, conn) // The host judges what came back.
}

// ListenEcho listens on EchoPort and KeepPort. Each connection gets the host's port as the guest sees it, in four
// big-endian bytes, and then whatever it sends. It may be repeated.
var ListenEcho = define("listen-echo", func(s *server, _ None) (_ None, err error) {
	s.sockets.listening.Do(func() {
		err = errors.Join(s.listenEcho(EchoPort, func(conn net.Conn) { conn.Close() }), s.listenEcho(KeepPort, s.sockets.keep))
	})
	return None{}, err
})

func (s *server) listenEcho(port int, ended func(net.Conn)) error {
	listener, err := transport.Listen(fmt.Sprint("vsock:", port))
	if err != nil {
		return err
	}
	go func() {
		_ = acceptAll(listener, func(conn net.Conn) {
			defer ended(conn)
			if peer, ok := conn.RemoteAddr().(*vsock.Addr); ok && binary.Write(conn, binary.BigEndian, peer.Port) == nil {
				s.echo(conn)
			}
		})
	}()
	return nil
}

// keep saves a socket from the collector, which would close it.
func (s *socketState) keep(conn net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kept = append(s.kept, conn)
}

// DialEcho connects to a vsock port of the host, and sends back whatever comes until the connection ends.
var DialEcho = define("dial-echo", func(s *server, port uint32) (None, error) {
	conn, err := vsock.Dial(vsock.Host, port, nil)
	if err == nil {
		go func() {
			defer conn.Close()
			s.echo(conn)
		}()
	}
	return None{}, err
})

// Letters is the argument of SendLetters.
type Letters struct {
	VP   int
	Port uint32
}

// Alphabet is what SendLetters sends, round and round.
const Alphabet = "abcdefghijklmnopqrstuvwxyz"

// MostLettersQueued is how many letters SendLetters leaves in the transmit queue, on Linux 6.12 or later.
const MostLettersQueued = 20

// SendLetters has a VP send the Alphabet to a vsock port of the host, a packet for each letter and without a break. Once
// a letter is in the transmit queue and the device has been notified, it also goes to the console's UART. So a letter
// that is on the console of a paused guest and has not reached the host is still in the queue. When its connection
// ends, the guest opens another by itself. The devices' interrupts move to that VP.
var SendLetters = define("send-letters", func(s *server, letters Letters) (None, error) {
	uart, err := openUART()
	if err != nil {
		return None{}, err
	}
	// A sender that finds the queue locked by a completion on another VP leaves its packet to a worker.
	lines, _ := filepath.Glob("/proc/irq/*/smp_affinity_list")
	for _, line := range lines {
		_ = os.WriteFile(line, fmt.Append(nil, letters.VP), 0) // Some lines cannot be moved.
	}
	var stop atomic.Bool
	wait := startOnEach([]int{letters.VP}, func(int) (failures []string, _ error) {
		defer uart.Close()
		for !stop.Load() {
			if err := sendLetters(letters.Port, uart, &stop); err != nil && len(failures) < 4 {
				failures = append(failures, err.Error())
			}
			sleepOnVP(10 * time.Millisecond)
		}
		return failures, nil
	})
	s.sockets.stopLetters = func() ([]string, error) {
		stop.Store(true)
		failures, err := wait()
		return failures[0], err
	}
	return None{}, nil
})

// sendLetters uses a blocking socket, which keeps Go's poller and its thread out of the loop.
func sendLetters(port uint32, uart *rawUART, stop *atomic.Bool) error {
	socket, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(socket)
	if err := unix.Connect(socket, &unix.SockaddrVM{CID: unix.VMADDR_CID_HOST, Port: port}); err != nil {
		return os.NewSyscallError("connect", err)
	}
	for n := 0; !stop.Load(); {
		// Linux notifies the device of a full ring unasked, which would make up for a lost notification.
		if unsent, _ := unix.IoctlGetInt(socket, unix.SIOCOUTQ); unsent >= MostLettersQueued {
			// This is a short sleep, unless the connection has ended.
			if ended, _ := unix.Poll([]unix.PollFd{{Fd: int32(socket), Events: unix.POLLRDHUP}}, 1); ended <= 0 {
				continue
			}
		}
		letter := Alphabet[n%len(Alphabet)]
		switch err := unix.Send(socket, []byte{letter}, unix.MSG_NOSIGNAL); {
		case err == nil:
			uart.out(uartData, uint32(letter))
			n++
		case !errors.Is(err, unix.EINTR):
			return os.NewSyscallError("send", err)
		}
	}
	return nil
}

// StopLetters ends SendLetters, and returns how its first few connections ended or failed.
var StopLetters = define("stop-letters", func(s *server, _ None) ([]string, error) {
	if s.sockets.stopLetters == nil {
		return nil, errors.New("no letters are being sent")
	}
	return s.sockets.stopLetters()
})
