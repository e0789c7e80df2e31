package adapter

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// DialGuest connects to a guest through the sockets in its VM's directory: to a vsock port, or over the
// serial transport to serialSocket.
func DialGuest(ctx context.Context, transport Transport, dir string, port uint32, serialSocket string) (net.Conn, error) {
	if transport == Serial {
		return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(dir, serialSocket))
	}
	return DialVsock(ctx, filepath.Join(dir, VsockSocket), port)
}

// DialVsock connects to a guest's port through a Unix socket that works as VsockSocket does.
func DialVsock(ctx context.Context, socket string, port uint32) (net.Conn, error) {
	await, err := RequestVsock(ctx, socket, port)
	if err != nil {
		return nil, err
	}
	return await()
}

// RequestVsock is DialVsock in two steps. It returns once the request is sent, with a function that must be called
// to wait for the answer.
func RequestVsock(ctx context.Context, socket string, port uint32) (await func() (net.Conn, error), _ error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	_, err = fmt.Fprintf(conn, "CONNECT %d\n", port)
	return func() (net.Conn, error) {
		if err == nil {
			err = readVsockAnswer(conn)
		}
		if !stop() {
			err = context.Cause(ctx)
		}
		if err != nil {
			conn.Close()
			return nil, fmt.Errorf("connecting to vsock port %d: %w", port, err)
		}
		return conn, nil
	}, nil
}

func readVsockAnswer(conn net.Conn) error {
	// Byte by byte, because what follows the line is the guest's.
	var answer []byte
	for next := []byte{0}; next[0] != '\n' && len(answer) < 32; answer = append(answer, next[0]) {
		if _, err := io.ReadFull(conn, next); err != nil {
			return err
		}
	}
	if !strings.HasPrefix(string(answer), "OK ") {
		return fmt.Errorf("the VMM answered %q", answer)
	}
	return nil
}

// SocketSource draws from Controls.GenerationSource or Controls.EntropySource. For an empty path it is nil, which is
// the operating system's generator.
func SocketSource(path string) protocol.Random {
	if path == "" {
		return nil
	}
	return func(ctx context.Context, p []byte) (int, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
		if err != nil {
			return 0, err
		}
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		n, err := io.ReadFull(conn, p)
		if errors.Is(err, io.ErrUnexpectedEOF) {
			// A short draw is for the caller to notice.
			return n, nil
		}
		return n, err
	}
}

// CopyConsoleSource connects to Controls.ConsoleSource, if the path is not empty. It passes what comes to input, in the
// background, until the harness hangs up, input fails or ctx ends.
func CopyConsoleSource(ctx context.Context, path string, input func([]byte) error) error {
	if path == "" {
		return nil
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err != nil {
		return fmt.Errorf("the console's source: %w", err)
	}
	go func() {
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		for text := make([]byte, 256); ; {
			if n, err := conn.Read(text); err != nil || input(text[:n]) != nil {
				return
			}
		}
	}()
	return nil
}
