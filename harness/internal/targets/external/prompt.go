package external

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"sync"

	"github.com/creack/pty"
)

// prompt is the terminal of a VMM that takes typed commands, and answers them in its log.
type prompt struct {
	terminal *os.File

	mu sync.Mutex
	// partial is the log's unfinished line.
	partial []byte
	// The first line that matches awaited goes to answer.
	awaited *regexp.Regexp
	answer  chan string
}

// open returns the VMM's end of the terminal, which the caller closes.
func (p *prompt) open() (theirs *os.File, err error) {
	if p.terminal, theirs, err = pty.Open(); err != nil {
		return nil, fmt.Errorf("opening a terminal for the VMM's prompt: %w", err)
	}
	// The echo must be read, or the VMM blocks. This ends when the VMM does.
	go func() { _, _ = io.Copy(io.Discard, p.terminal) }()
	return theirs, nil
}

func (p *prompt) close() {
	if p.terminal != nil {
		p.terminal.Close()
	}
}

// Write takes the VMM's log.
func (p *prompt) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for part := range bytes.Lines(text) {
		p.partial = append(p.partial, part[:min(len(part), maxAnswerBytes-len(p.partial))]...)
		if !bytes.HasSuffix(part, []byte("\n")) {
			continue
		}
		if p.awaited != nil && p.awaited.Match(p.partial) {
			p.answer <- string(bytes.TrimSpace(p.partial))
			p.awaited = nil
		}
		p.partial = p.partial[:0]
	}
	return len(text), nil
}

// Type enters a command at the prompt, and returns the first line of the log that then matches answer.
func (p *Process) Type(ctx context.Context, command string, answer *regexp.Regexp) (string, error) {
	answered := make(chan string, 1)
	p.prompt.mu.Lock()
	p.prompt.awaited, p.prompt.answer = answer, answered
	p.prompt.mu.Unlock()
	if _, err := io.WriteString(p.prompt.terminal, command+"\n"); err != nil {
		return "", fmt.Errorf("typing %q: %w", command, err)
	}
	select {
	case line := <-answered:
		return line, nil
	case <-ctx.Done():
		return "", fmt.Errorf("waiting for the answer to %q: %w", command, context.Cause(ctx))
	}
}
