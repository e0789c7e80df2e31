package board

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/vmm/internal/device/uart"
)

func (b *Board) addSerialSockets() error {
	for _, line := range serialLines[1:] {
		u := uart.New(nil, b.line(line.irq))
		b.uarts = append(b.uarts, u)
		if b.sockets == nil {
			continue
		}
		name := fmt.Sprintf("serial%d.sock", len(b.uarts))
		if err := b.listen(name, func(conn *net.UnixConn) { u.Attach(conn) }); err != nil {
			return err
		}
	}
	return nil
}

// DialSerial connects to COM2 or COM3 of the Ports model, given as 2 or 3, and ends that port's previous
// connection. A serial line cannot refuse: what is written waits until the guest opens the port.
func (b *Board) DialSerial(ctx context.Context, n int) (net.Conn, error) {
	if n < 2 || n > len(b.uarts) {
		return nil, fmt.Errorf("the model %q has no socket behind COM%d", b.config.Model, n)
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if b.lifetime.Err() != nil {
		return nil, fmt.Errorf("connect to COM%d: %w", n, net.ErrClosed)
	}
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, fmt.Errorf("connect to COM%d: %w", n, err)
	}
	b.uarts[n-1].Attach(ours)
	return theirs, nil
}

func socketPair() (net.Conn, net.Conn, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	first, second := os.NewFile(uintptr(fds[0]), "serial"), os.NewFile(uintptr(fds[1]), "serial")
	defer first.Close()
	defer second.Close()
	a, err := net.FileConn(first)
	if err != nil {
		return nil, nil, err
	}
	b, err := net.FileConn(second)
	if err != nil {
		return nil, nil, errors.Join(err, a.Close())
	}
	return a, b, nil
}
