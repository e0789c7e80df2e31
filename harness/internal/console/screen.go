package console

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/clonecheck/clonecheck/reports"
)

const (
	// maxLine is where a line without an end is broken.
	maxLine = 4096
	// complaintMark starts the line in which our init says why it powers off.
	complaintMark = "clonecheck guest: "
	// panicMark starts the kernel's. The reset that follows looks like a power-off to the VMM.
	panicMark = "Kernel panic - not syncing: "
)

// lineReader cuts one console into lines, and looks for text in them.
type lineReader struct {
	// awaited is the text of --until. Seen is set as soon as it is there, even in an unfinished line.
	awaited   string
	seen      bool
	complaint string
	pending   []byte
	// recent is as much of the latest output as could be the start of awaited.
	recent []byte
}

// add returns the lines that p completes.
func (r *lineReader) add(p []byte) (lines []string) {
	if !r.seen {
		r.recent = append(r.recent, p...)
		r.seen = bytes.Contains(r.recent, []byte(r.awaited))
		r.recent = r.recent[max(0, len(r.recent)-len(r.awaited)):]
	}
	for _, b := range p {
		if b != '\n' {
			r.pending = append(r.pending, b)
		}
		if b == '\n' || len(r.pending) >= maxLine {
			lines = append(lines, r.cut())
		}
	}
	return lines
}

func (r *lineReader) cut() string {
	line := strings.TrimRight(string(r.pending), "\r")
	r.pending = r.pending[:0]
	if _, complaint, found := strings.Cut(line, complaintMark); found {
		r.complaint = complaint
	} else if _, cause, found := strings.Cut(line, panicMark); found && r.complaint == "" {
		r.complaint = "its kernel panicked: " + cause
	}
	return line
}

// rest returns the unfinished line, if there is one.
func (r *lineReader) rest() []string {
	if len(r.pending) == 0 {
		return nil
	}
	return []string{r.cut()}
}

// screen shows consoles: one of them byte for byte on a raw terminal, or any number line by line.
type screen struct {
	out, status io.Writer
	vms         int
	// cooked is the terminal's earlier state, and is nil unless it is raw.
	cooked *term.State
}

// makeRaw takes over the terminal, if the user is at one.
func (s *screen) makeRaw() (err error) {
	if s.vms == 1 && inForeground(os.Stdin) && inForeground(os.Stdout) {
		s.cooked, err = term.MakeRaw(int(os.Stdin.Fd()))
	}
	return err
}

func (s *screen) isRaw() bool { return s.cooked != nil }

func (s *screen) restore() {
	if s.isRaw() {
		_ = term.Restore(int(os.Stdin.Fd()), s.cooked) // It fails only for a terminal that has gone.
	}
}

// inForeground says whether file is a terminal that this process may use without being stopped.
func inForeground(file *os.File) bool {
	group, err := unix.IoctlGetUint32(int(file.Fd()), unix.TIOCGPGRP)
	return err == nil && int(group) == unix.Getpgrp()
}

func (s *screen) show(vm int, output []byte, lines []string) error {
	if !s.isRaw() {
		output = nil
		for _, line := range lines {
			if s.vms > 1 {
				output = fmt.Appendf(output, "[%d] ", vm+1)
			}
			// A guest must be able neither to drive the terminal nor to write under a sibling's prefix.
			cells := strings.Split(line, "\t")
			for i, cell := range cells {
				cells[i] = reports.Printable(cell)
			}
			output = fmt.Appendln(output, strings.Join(cells, "\t"))
		}
	}
	if len(output) == 0 {
		return nil
	}
	_, err := s.out.Write(output)
	return err
}

// sayf writes a line of our own.
func (s *screen) sayf(format string, args ...any) {
	line := reports.Printable(fmt.Sprintf(format, args...))
	if s.isRaw() {
		line = "\r\n" + line + "\r"
	}
	fmt.Fprintln(s.status, line)
}
