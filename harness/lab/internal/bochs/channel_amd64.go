package bochs

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// The directions of transfer.
const (
	receive = iota
	send
)

// transfer moves the start of a buffer that is not empty, and returns the number of bytes. It is the CPUID leaf of
// source/lab.cc, and has a meaning only in the lab.
//
//go:noescape
func transfer(direction uint32, buffer []byte) int

// channel is the lab's end of the stream to the host.
type channel struct {
	// doorbell is the console. It receives a byte when there is more to read.
	doorbell *os.File
}

func openChannel() (*channel, error) {
	doorbell, err := os.OpenFile("/dev/ttyS0", os.O_RDONLY|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	// Init's standard input is the same terminal. Fd would take the doorbell out of the poller.
	settings, err := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS)
	if err == nil {
		settings.Lflag &^= unix.ICANON | unix.ECHO
		err = unix.IoctlSetTermios(unix.Stdin, unix.TCSETS, settings)
	}
	if err != nil {
		return nil, fmt.Errorf("make the console raw: %w", err)
	}
	return &channel{doorbell}, nil
}

func (c *channel) Read(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		got := transfer(receive, p[n:])
		if n += got; got > 0 {
			continue
		}
		if n > 0 {
			break
		}
		var rings [16]byte
		_, err = c.doorbell.Read(rings[:])
	}
	return n, err
}

func (c *channel) Write(p []byte) (n int, _ error) {
	for n < len(p) {
		n += transfer(send, p[n:])
	}
	return n, nil
}

func (c *channel) Close() error { return c.doorbell.Close() }
