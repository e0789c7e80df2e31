package transport

import (
	"fmt"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// serialListener presents a serial line as one connection, which comes again each time it is closed.
type serialListener struct {
	device string
	// line keeps the port open, and so raw, between connections.
	line   *os.File
	free   chan struct{}
	closed chan struct{}
	once   sync.Once
}

// OpenRaw opens a serial port that passes every byte as it is.
func OpenRaw(device string) (*os.File, error) {
	fd, err := unix.Open(device, unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", device, err)
	}
	raw := unix.Termios{Cflag: unix.B115200 | unix.CS8 | unix.CREAD | unix.CLOCAL}
	raw.Cc[unix.VMIN] = 1
	if err := unix.IoctlSetTermios(fd, unix.TCSETS, &raw); err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("%s is not a working serial port: %w", device, err)
	}
	return os.NewFile(uintptr(fd), device), nil
}

func listenSerial(device string) (net.Listener, error) {
	line, err := OpenRaw(device)
	if err != nil {
		return nil, err
	}
	listener := &serialListener{device: device, line: line, free: make(chan struct{}, 1), closed: make(chan struct{})}
	listener.free <- struct{}{}
	return listener, nil
}

func (l *serialListener) Accept() (net.Conn, error) {
	select {
	case <-l.closed:
		return nil, net.ErrClosed
	case <-l.free:
	}
	line, err := OpenRaw(l.device)
	if err != nil {
		return nil, err
	}
	return &serialConn{File: line, release: sync.OnceFunc(func() { l.free <- struct{}{} })}, nil
}

func (l *serialListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return l.line.Close()
}

func (l *serialListener) Addr() net.Addr { return serialAddr(l.device) }

type serialConn struct {
	*os.File
	release func()
}

func (c *serialConn) Close() error {
	defer c.release()
	return c.File.Close()
}

func (c *serialConn) LocalAddr() net.Addr  { return serialAddr(c.Name()) }
func (c *serialConn) RemoteAddr() net.Addr { return serialAddr(c.Name()) }

type serialAddr string

func (serialAddr) Network() string  { return "serial" }
func (a serialAddr) String() string { return string(a) }
