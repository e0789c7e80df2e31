package lab

import (
	"context"
	"fmt"
	"io"
	"syscall"
	"time"
)

// killGrace is how long a cancelled command has between SIGTERM and SIGKILL, and how long Run then
// waits for it.
const killGrace = 10 * time.Second

// Command is a program to run in the lab, as root.
type Command struct {
	Path string   // an absolute path in the lab, such as Self
	Args []string // the arguments after the program's name
	Env  []string // KEY=value, on top of PATH, HOME and those of Config.Cmdline
	Dir  string   // created if need be; the default is /

	Stdin io.Reader // nil is empty; a Read may still be pending when Run returns
	// Stdout and Stderr are written as output arrives, never at the same time. Nil discards.
	Stdout, Stderr io.Writer
	// Keep lets the command outlive its caller, and so a checkpoint, with its input open. The next Run with Keep
	// takes it over, and starts none.
	Keep bool
}

// Run runs a command and returns its exit code, which is 128 plus the number of a signal that killed
// it. When ctx ends, the command gets SIGTERM and later SIGKILL, and Run returns ctx's error once it
// is gone. The code is -1 if it is unknown.
func (l *Lab) Run(ctx context.Context, command Command) (exitCode int, err error) {
	// The stream outlives ctx, to carry the signals and the command's last output.
	streamCtx, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	defer context.AfterFunc(ctx, func() {
		if l.sleep(streamCtx, 2*killGrace) {
			giveUp()
		}
	})()

	exitCode = -1
	req := request{
		Op: opRun, Path: command.Path, Args: command.Args, Env: command.Env, Dir: command.Dir,
		HasStdin: command.Stdin != nil, Keep: command.Keep,
	}
	if ctx.Err() == nil {
		err = l.call(streamCtx, req, func(s *stream) (err error) {
			defer context.AfterFunc(ctx, func() { l.terminate(streamCtx, s) })()
			pid, err := s.value()
			if err != nil {
				return err
			}
			if command.Stdin != nil {
				go l.feed(streamCtx, pid, command.Stdin)
			}
			exitCode, err = relayOutput(s, command)
			return err
		})
	}
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	if err != nil {
		return exitCode, fmt.Errorf("run %s in the lab: %w", command.Path, err)
	}
	return exitCode, nil
}

// terminate ignores errors: Run's own read sees a broken stream.
func (l *Lab) terminate(ctx context.Context, s *stream) {
	_ = s.send(frameSignal, []byte{byte(syscall.SIGTERM)})
	if l.sleep(ctx, killGrace) {
		_ = s.send(frameSignal, []byte{byte(syscall.SIGKILL)})
	}
}

// feed has a stream of its own, so that input which nobody reads cannot hold up a signal.
func (l *Lab) feed(ctx context.Context, pid int, stdin io.Reader) {
	_ = l.call(ctx, request{Op: opStdin, PID: pid}, func(s *stream) error {
		_, err := io.Copy(s.conn, stdin)
		return err
	})
}

func relayOutput(s *stream, command Command) (int, error) {
	outputs := map[frameKind]io.Writer{frameStdout: command.Stdout, frameStderr: command.Stderr}
	for {
		kind, payload, err := s.receive()
		if err != nil {
			return -1, err
		}
		output, isOutput := outputs[kind]
		if !isOutput {
			return decodeResult(kind, payload)
		}
		if output != nil {
			if _, err := output.Write(payload); err != nil {
				return -1, fmt.Errorf("write its output: %w", err)
			}
		}
	}
}
