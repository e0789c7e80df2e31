package ext4

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
)

// prompt ends each answer of debugfs(8).
const prompt = "debugfs:  "

// request is one command of debugfs.
type request struct {
	line string
	// complete, if set, says whether an answer may end here. A name in it may look like the prompt.
	complete func(answer []byte) bool
	// answered gets the output with the errors, since a command has no status.
	answered func(answer []byte) error
}

// session is a running debugfs. Its answers are read on another goroutine, so a sender does not wait for them.
type session struct {
	// ctx ends with the first failure.
	ctx     context.Context
	input   io.WriteCloser
	pending chan request
	ended   chan error
}

func openSession(ctx context.Context, dir string, flags ...string) (*session, error) {
	ctx, fail := context.WithCancelCause(ctx)
	s := &session{ctx: ctx, pending: make(chan request, 1024), ended: make(chan error, 1)}
	cmd, err := command(ctx, dir, "debugfs", append(flags, imageName)...)
	var output io.Reader
	if err == nil {
		s.input, _ = cmd.StdinPipe() // A pipe that is missing fails the start.
		output, _ = cmd.StdoutPipe()
		// It would take a terminal's Ctrl-C for the end of one command, and go on with the next.
		cmd.Stderr, cmd.SysProcAttr = cmd.Stdout, &syscall.SysProcAttr{Setpgid: true}
		err = cmd.Start()
	}
	if err != nil {
		fail(err)
		return nil, err
	}
	go func() {
		err := readAnswers(bufio.NewReaderSize(output, 64<<10), s.pending)
		if err != nil {
			fail(err)
		}
		err = cmd.Wait()
		s.ended <- cmp.Or(context.Cause(ctx), err)
		fail(os.ErrClosed)
	}()
	return s, nil
}

// send queues a command. Close reports a failure.
func (s *session) send(r request) {
	select {
	case s.pending <- r:
		_, _ = io.WriteString(s.input, r.line+"\n") // The answer is then missing.
	case <-s.ctx.Done():
	}
}

// close waits for all answers, and until debugfs has written the image.
func (s *session) close() error {
	close(s.pending)
	s.input.Close()
	return <-s.ended
}

func readAnswers(output *bufio.Reader, pending <-chan request) error {
	greeting, err := readAnswer(output, nil)
	if said := afterBanner(greeting); complaint(said) != nil {
		return damaged(string(said))
	} else if err != nil {
		return err
	}
	for r := range pending {
		answer, err := readAnswer(output, r.complete)
		if err != nil {
			return errors.Join(err, complaint(answer))
		}
		if err := r.answered(answer); err != nil {
			return err
		}
	}
	rest, err := io.ReadAll(output)
	return cmp.Or(complaint(rest), err)
}

func readAnswer(output *bufio.Reader, complete func([]byte) bool) (answer []byte, _ error) {
	for {
		if next, _ := output.Peek(len(prompt)); string(next) == prompt && (complete == nil || complete(answer)) {
			_, err := output.Discard(len(prompt))
			return answer, err
		}
		line, err := output.ReadBytes('\n')
		if answer = append(answer, line...); err != nil {
			return answer, fmt.Errorf("debugfs gave no whole answer (%w)", err)
		}
	}
}

func afterBanner(output []byte) []byte {
	_, rest, _ := bytes.Cut(output, []byte("\n"))
	return rest
}

// complaint makes an error of output where none is due.
func complaint(output []byte) error {
	if len(bytes.TrimSpace(output)) == 0 {
		return nil
	}
	return fmt.Errorf("debugfs says: %s", oneLine(output))
}

// quote makes one word of any text.
func quote(text string) string { return `"` + strings.ReplaceAll(text, `"`, `""`) + `"` }

// fitsOnALine says whether debugfs can read a command from its input, into a buffer of BUFSIZ.
func fitsOnALine(line string) bool { return len(line) < 1000 && !strings.Contains(line, "\n") }
