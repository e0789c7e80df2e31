package runner

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/internal/child"
	"github.com/clonecheck/clonecheck/harness/lab"
)

// Self stands for the running program in an adapter's command.
const Self = "clonecheck:self"

// answerTimeout is past every time-out of the worker's own, so it only ends one that is itself stuck.
const answerTimeout = 4*harness.CaseTimeout + 3*time.Minute

// Site is where and how workers run.
type Site struct {
	// Adapter is the command that starts the adapter.
	Adapter []string
	Guest   harness.Guest
	// Lab, if set, puts each worker in a lab of its own. The guest's files are carried in.
	Lab *lab.Config
	// Scratch is a directory for the run.
	Scratch string
}

// remote is the supervisor's end of a worker.
type remote struct {
	hello    Hello
	requests *json.Encoder
	replies  *json.Decoder
	// log is the worker's standard error and the lab's console.
	log *child.Tail
	// stop ends the worker and says how it ended. It may be repeated.
	stop func() string
}

func (s Site) start(ctx context.Context) (*remote, error) {
	r := &remote{log: &child.Tail{}}
	launch := s.launchHere
	if s.Lab != nil {
		launch = s.launchInLab
	}
	self, dir, err := launch(ctx, r)
	if err != nil {
		return nil, err
	}
	adapter := slices.Clone(s.Adapter)
	if adapter[0] == Self {
		adapter[0] = self
	}
	if err := r.ask(ctx, setup{Adapter: adapter, Guest: s.Guest, Dir: dir}, &r.hello); err != nil {
		return nil, err
	}
	if r.hello.Error != "" {
		r.stop()
		return nil, errors.New(r.hello.Error)
	}
	return r, nil
}

func (s Site) launchHere(_ context.Context, r *remote) (self, dir string, err error) {
	if self, err = os.Executable(); err != nil {
		return "", "", err
	}
	if dir, err = os.MkdirTemp(s.Scratch, ""); err != nil {
		return "", "", err
	}
	process, err := child.StartKeeper([]string{self, WorkerCommand}, r.log)
	if err != nil {
		return "", "", err
	}
	r.requests, r.replies = json.NewEncoder(process), json.NewDecoder(process)
	r.stop = func() string {
		process.Stop()
		os.RemoveAll(dir)
		return "the worker ended (" + process.Ending() + ")"
	}
	return self, dir, nil
}

func (s Site) launchInLab(ctx context.Context, r *remote) (self, dir string, err error) {
	config := *s.Lab
	config.ScratchDir, config.Console = s.Scratch, r.log
	config.Files = slices.DeleteFunc(slices.Concat(config.Files, []string{s.Guest.Kernel, s.Guest.BzImage, s.Guest.Initramfs}),
		func(path string) bool { return path == "" })
	host, err := lab.Start(ctx, config)
	if err != nil {
		return "", "", err
	}
	theirInput, input := io.Pipe()
	output, theirOutput := io.Pipe()
	ended := make(chan struct{})
	var ending string
	go func() {
		defer close(ended)
		code, err := host.Run(context.WithoutCancel(ctx), lab.Command{
			Path: lab.Self, Args: []string{WorkerCommand}, Stdin: theirInput, Stdout: theirOutput, Stderr: r.log,
		})
		if ending = fmt.Sprintf("the worker ended in the lab (exit status %d)", code); err != nil {
			ending = err.Error()
		}
		theirInput.Close()
		theirOutput.Close()
	}()
	r.requests, r.replies = json.NewEncoder(input), json.NewDecoder(output)
	r.stop = func() string {
		input.Close()
		output.Close()
		host.Close()
		<-ended
		return ending
	}
	return lab.Self, "/tmp/w", nil
}

// ask makes one exchange. If that fails, the worker has been stopped.
func (r *remote) ask(ctx context.Context, request, reply any) error {
	answered := make(chan bool, 1)
	go func() { answered <- r.requests.Encode(request) == nil && r.replies.Decode(reply) == nil }()
	var reason error
	select {
	case ok := <-answered:
		if ok {
			return nil
		}
		return errors.New(r.stop())
	case <-ctx.Done():
		reason = context.Cause(ctx)
	case <-time.After(answerTimeout):
		reason = fmt.Errorf("the worker gave no answer in %v", answerTimeout)
	}
	r.stop()
	<-answered
	return reason
}
