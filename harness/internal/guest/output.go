package guest

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// outputPath is a named pipe, because an audit takes a process that writes to an unnamed one for part of a $(...).
const outputPath = "/dev/clonecheck-output"

// relayOutput returns a pipe that leads to the console. On a terminal, a program such as psql would start a pager
// and wait for a key. Drain passes on what is left in the pipe, and ends the relay.
func relayOutput() (output *os.File, drain func(), err error) {
	// Any user may open it again, as /dev/stdout.
	if err := errors.Join(unix.Mkfifo(outputPath, 0), os.Chmod(outputPath, 0o666)); err != nil {
		return nil, nil, err
	}
	reader, err := os.OpenFile(outputPath, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	// os.OpenFile would make it non-blocking.
	writer, err := unix.Open(outputPath, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, errors.Join(err, reader.Close())
	}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		_, _ = io.Copy(os.Stdout, reader) // Only drain ends it.
	}()
	return os.NewFile(uintptr(writer), outputPath), func() {
		defer reader.Close()
		_ = reader.SetReadDeadline(time.Now()) // A pipe takes deadlines.
		<-stopped
		// One read empties a pipe, so a daemon that goes on writing cannot keep us here.
		rest := make([]byte, 1<<20)
		if n, err := unix.Read(int(reader.Fd()), rest); err == nil {
			_, _ = os.Stdout.Write(rest[:n])
		}
	}, nil
}
