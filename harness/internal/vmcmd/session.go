package vmcmd

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/clonecheck/clonecheck/harness/internal/child"
	"github.com/clonecheck/clonecheck/harness/internal/scratch"
	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/snapshot"
)

const (
	// The snapshots that go into a lab and come out of it.
	labSnapshot, labCapture = "/.clonecheck/snapshot", "/.clonecheck/capture"
	// closeTimeout is past the time that a VMM takes to give up on its VPs.
	closeTimeout = time.Minute
)

// session is a command's end of an engine.
type session struct {
	// events has all but the captured ones. It is closed when the engine has ended, with ending set.
	events   chan event
	captures chan event
	ending   error
	// lab is nil for an engine in this process.
	lab *lab.Lab

	sending  sync.Mutex
	requests *io.PipeWriter
	// capturing is held for the whole of a snapshot.
	capturing sync.Mutex
}

// start starts an engine, in a lab if there is a configuration for one.
func (h Host) start(ctx context.Context, j job, config *lab.Config) (*session, error) {
	s := &session{events: make(chan event), captures: make(chan event, 1)}
	serve := h.serve
	if config != nil {
		var err error
		if s.lab, err = startLab(ctx, *config); err != nil {
			return nil, err
		}
		if j.Snapshot != "" {
			if err := s.lab.CopyIn(ctx, j.Snapshot, labSnapshot); err != nil {
				s.lab.Close()
				return nil, err
			}
			j.Snapshot = labSnapshot
		}
		serve = s.serveInLab
	}
	theirInput, input := io.Pipe()
	output, theirOutput := io.Pipe()
	s.requests = input
	go func() {
		err := serve(context.WithoutCancel(ctx), theirInput, theirOutput)
		theirInput.Close()
		theirOutput.CloseWithError(cmp.Or(err, errors.New("the VMM ended")))
	}()
	go s.receive(output)
	s.send(j)
	return s, nil
}

// startLab packs the lab in a scratch folder, and so also clears away those of killed commands.
func startLab(ctx context.Context, config lab.Config) (*lab.Lab, error) {
	dir, err := scratch.New()
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	config.ScratchDir = dir.Path
	return lab.Start(ctx, config)
}

func (s *session) serveInLab(ctx context.Context, in io.Reader, out io.Writer) error {
	var complaint child.Tail
	code, err := s.lab.Run(ctx, lab.Command{Path: lab.Self, Args: []string{"vm", engineCommand}, Stdin: in, Stdout: out, Stderr: &complaint})
	if err == nil && code != 0 {
		err = fmt.Errorf("the VMM ended in the lab with status %d%s", code, complaint.Quote())
	}
	return err
}

func (s *session) receive(output *io.PipeReader) {
	defer close(s.events)
	defer close(s.captures)
	defer output.Close()
	for decoder := json.NewDecoder(output); ; {
		var e event
		if s.ending = decoder.Decode(&e); s.ending != nil {
			return
		}
		if e.Kind == captured {
			s.captures <- e
		} else {
			s.events <- e
		}
	}
}

// send drops its error, since the end of an engine shows in its events.
func (s *session) send(message any) {
	s.sending.Lock()
	defer s.sending.Unlock()
	_ = json.NewEncoder(s.requests).Encode(message)
}

// close ends the VMs. A snapshot in progress finishes first, unless its context has ended.
func (s *session) close() {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for e := range s.events {
			_ = e // Nobody follows the VMs any more.
		}
	}()
	s.capturing.Lock()
	defer s.capturing.Unlock()
	s.requests.Close()
	if s.lab != nil {
		s.lab.Close()
	}
	select {
	case <-ended:
	case <-time.After(closeTimeout):
	}
}

// snapshot captures the first VM into the new directory dir on this host.
func (s *session) snapshot(ctx context.Context, dir string, options vmm.SnapshotOptions) error {
	s.capturing.Lock()
	defer s.capturing.Unlock()
	if s.lab == nil {
		return s.capture(ctx, dir, options)
	}
	if err := checkDestination(dir); err != nil {
		return err
	}
	// What a kill leaves in a scratch folder, the next command removes.
	staging, err := scratch.New()
	if err != nil {
		return err
	}
	defer staging.Close()
	if err := s.capture(ctx, labCapture, options); err != nil {
		return err
	}
	defer s.send(request{Discard: true})
	copied := filepath.Join(staging.Path, "snapshot")
	if err := s.lab.CopyOut(ctx, labCapture, copied); err != nil {
		return fmt.Errorf("%w (it passes through TMPDIR, which needs room for it)", err)
	}
	staged, err := snapshot.Open(copied)
	if err != nil {
		return err
	}
	defer staged.Close()
	return staged.CopyTo(ctx, dir)
}

func (s *session) capture(ctx context.Context, dir string, options vmm.SnapshotOptions) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	s.send(request{Capture: dir, Options: options})
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case e, ok := <-s.captures:
		if !ok {
			return s.ending
		}
		if e.Error != "" {
			return failure{errors.New(strings.ReplaceAll(e.Error, labCapture, "the lab's copy"))}
		}
		return nil
	}
}

// checkDestination says whether dir could become a snapshot, before any time is spent on one.
func checkDestination(dir string) error {
	draft, err := snapshot.NewDraft(dir)
	if err != nil {
		return err
	}
	return draft.Close()
}

// labConfig returns the lab for guests that may fill guestMiB, running the kernel found if that can host.
func (f *placeFlags) labConfig(ctx context.Context, progress io.Writer, found *kernel.Kernel, guestMiB int) (*lab.Config, error) {
	if _, lacking := found.Modules(kernel.LabDrivers...); lacking != nil {
		var err error
		if found, err = kernel.Find(ctx, kernel.Options{Fetch: true, Progress: progress}); err != nil {
			return nil, errors.Join(lacking, err)
		}
	}
	return &lab.Config{Kernel: found, CPU: f.labCPU, MemoryMiB: 2048 + guestMiB}, nil
}
