// Package vmlog bounds the logs of a VM, which a guest or a VMM could otherwise grow without end.
package vmlog

import "io"

const maxBytes = 8 << 20

// Capped drops what is past 8 MiB or does not fit on the disk, so that its one writer never fails.
func Capped(file io.Writer) io.Writer { return &capped{file: file} }

type capped struct {
	file    io.Writer
	written int
}

func (l *capped) Write(p []byte) (int, error) {
	if l.written += len(p); l.written <= maxBytes {
		_, _ = l.file.Write(p)
	}
	return len(p), nil
}
