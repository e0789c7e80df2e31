package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync"

	"github.com/creachadair/jrpc2"
	"github.com/creachadair/jrpc2/channel"

	"github.com/clonecheck/clonecheck/harness/internal/child"
	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/harness/platform"
)

// Role is the first argument with which a program must call Serve.
const Role = "worker"

// verboseArg follows Role if the worker is to log its calls.
const verboseArg = "verbose"

// Place is where workers run.
type Place struct {
	// Lab, if set, puts each worker in a lab of its own.
	Lab *lab.Config
	// Beside, if set, is a worker with whose lab this one's shares a core.
	Beside *Client
	// CPUs, if set, are the only ones on which a worker on this host and its VMs run.
	CPUs []int
	// SecondHosts are those to which the caller can move a case from there.
	SecondHosts []platform.Difference
	// Scratch is a directory on this host that outlives the workers.
	Scratch string
	// SelfArgs come before the role whenever this program starts itself. A test binary needs them.
	SelfArgs []string
}

// Client is the caller's end of a worker.
type Client struct {
	rpc *jrpc2.Client
	// lab is nil for a worker on this host.
	lab *lab.Lab
	// platform is known from Attach on.
	platform    platform.Platform
	secondHosts []platform.Difference
	// self is the command that starts this program, and dir a directory for the worker, both on its host.
	self []string
	dir  string
	// log is the worker's standard error and the lab's console.
	log child.Tail
	// stop ends the worker and says how it ended. It may be repeated.
	stop func() string

	mu sync.Mutex
	// progress receives the lines of the command that is running.
	progress func(line string)
}

// Start starts a worker. If debug logging is on, the worker's log goes to standard error.
func Start(ctx context.Context, place Place) (*Client, error) {
	c := &Client{secondHosts: place.SecondHosts}
	args, stderr := append(slices.Clone(place.SelfArgs), Role), io.Writer(&c.log)
	if slog.Default().Enabled(ctx, slog.LevelDebug) {
		args, stderr = append(args, verboseArg), teeToStderr{&c.log}
	}
	launch := c.launchHere
	if place.Lab != nil {
		launch = c.launchInLab
	}
	connection, err := launch(ctx, place, args, stderr)
	if err != nil {
		return nil, err
	}
	c.self = append(c.self, place.SelfArgs...)
	c.rpc = jrpc2.NewClient(connection, &jrpc2.ClientOptions{OnCallback: c.receiveProgress})
	return c, nil
}

// teeToStderr ignores a failure of standard error, which must not end the worker.
type teeToStderr struct{ io.Writer }

func (t teeToStderr) Write(p []byte) (int, error) {
	_, _ = os.Stderr.Write(p)
	return t.Writer.Write(p)
}

func (c *Client) launchHere(_ context.Context, place Place, args []string, stderr io.Writer) (channel.Channel, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if c.dir, err = os.MkdirTemp(place.Scratch, ""); err != nil {
		return nil, err
	}
	process, err := child.StartKeeper(append([]string{self}, args...), place.CPUs, stderr)
	if err != nil {
		return nil, err
	}
	c.self = []string{self}
	c.stop = sync.OnceValue(func() string {
		process.Stop()
		os.RemoveAll(c.dir)
		return "the worker ended (" + process.Ending() + ")"
	})
	return channel.Line(process, process), nil
}

func (c *Client) launchInLab(ctx context.Context, place Place, args []string, stderr io.Writer) (_ channel.Channel, err error) {
	config := *place.Lab
	config.ScratchDir, config.Console = place.Scratch, &c.log
	if place.Beside != nil {
		config.Beside = place.Beside.lab
	}
	if c.lab, err = lab.Start(ctx, config); err != nil {
		return nil, err
	}
	theirInput, input := io.Pipe()
	output, theirOutput := io.Pipe()
	ending := make(chan string, 1)
	go func() {
		defer theirOutput.Close()
		defer theirInput.Close()
		code, err := c.lab.Run(context.WithoutCancel(ctx), lab.Command{
			Path: lab.Self, Args: args, Stdin: theirInput, Stdout: theirOutput, Stderr: stderr, Keep: true,
		})
		if err != nil {
			ending <- err.Error()
		} else {
			ending <- fmt.Sprintf("the worker ended in the lab (exit status %d)", code)
		}
	}()
	c.self, c.dir = []string{lab.Self}, "/tmp/w"
	c.stop = sync.OnceValue(func() string {
		input.Close()
		output.Close()
		c.lab.Close()
		return <-ending
	})
	return channel.Line(output, input), nil
}

// Stop ends the worker and all that it runs, and returns once they are gone. It may be repeated.
func (c *Client) Stop() {
	c.stop()
	c.rpc.Close()
}

// Save ends a worker in a lab, and writes that lab to a file for lab.Config.Checkpoint. There the worker lives on, with its templates.
func (c *Client) Save(ctx context.Context, path string) error {
	defer c.Stop()
	return c.lab.Save(ctx, path)
}

// Log returns the worker's standard error and its lab's console.
func (c *Client) Log() []byte { return c.log.Bytes() }

// call makes a call, and says how the worker ended if it did.
func call[Params, Result any](ctx context.Context, c *Client, method Method[Params, Result], params Params) (Result, error) {
	result, err := method.Call(ctx, c.rpc, params)
	if errors.Is(err, ErrEnded) {
		err = errors.New(c.stop())
	}
	return result, err
}
