package worker

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/creachadair/jrpc2/handler"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/version"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/reports"
)

// Self stands for the running program at the start of an adapter's command.
const Self = "clonecheck:self"

const (
	attachMethod Method[attachParams, Hello] = "attach"
	caseMethod   Method[Job, Result]         = "case"
)

type attachParams struct {
	Adapter []string
	Mode    string
	Guest   harness.Guest
	Dir     string
	// Self starts the worker's own program.
	Self        []string
	Observer    harness.ObserverMode
	SecondHosts []platform.Difference
}

// Hello describes a worker's target and host.
type Hello struct {
	Description adapter.Description
	Platform    platform.Platform
	// Version is the worker's own.
	Version string
}

// Job is one run of one case.
type Job struct {
	Case string
	// Round counts the repetitions. Each has templates of its own.
	Round   int
	Variant Variant
	// First, if set, is the result of the case's first half, and makes this job its second.
	First *reports.Case
}

// LogFolder is a name for the job's logs that no other job has.
func (j Job) LogFolder() string {
	folder := strings.ReplaceAll(strings.TrimPrefix(j.Variant.Name+"/"+j.Case, "/"), "/", "-")
	if j.Round > 0 {
		folder += fmt.Sprintf("-run%d", j.Round+1)
	}
	return folder
}

// Variant is a changed target or guest.
type Variant struct {
	Name string
	// AdapterArgs and Cmdline are appended to the adapter's command and the guest's command line.
	AdapterArgs []string
	Cmdline     string
	// OwnTemplates says that the variant boots or captures differently, and so cannot share snapshots.
	OwnTemplates bool
	// Outside has the observer take the place of the target's own controls.
	Outside bool
	// Tamper is the fault that the observer gives the VMM.
	Tamper observer.Tamper
	// HostFlags, if set, are CPU flags of which the host must have one.
	HostFlags []string
}

// Result is a finished job, with its logs by their relative names.
type Result struct {
	Case reports.Case
	Logs map[string][]byte
	// TransferDir, if set, says that the case is only half done. It is the folder to take to the second host.
	TransferDir string
	MovedTo     platform.Difference
}

// Attach starts the adapter. It must come before any case or command.
func (c *Client) Attach(ctx context.Context, command []string, mode string, guest harness.Guest, observing harness.ObserverMode) (Hello, error) {
	if command[0] == Self {
		command = slices.Concat(c.self, command[1:])
	}
	ctx, _, cancel := c.watchForHang(ctx)
	defer cancel()
	hello, err := call(ctx, c, attachMethod, attachParams{Adapter: command, Mode: mode, Guest: guest, Dir: c.dir, Self: c.self, Observer: observing, SecondHosts: c.secondHosts})
	c.platform = hello.Platform
	return hello, err
}

// RunCase runs a job. After an error the worker is of no more use.
func (c *Client) RunCase(ctx context.Context, job Job) (Result, error) {
	ctx, _, cancel := c.watchForHang(ctx)
	defer cancel()
	return call(ctx, c, caseMethod, job)
}

// Carry copies a folder from this worker's lab to the same path in another's, by way of scratch on this host.
func (c *Client) Carry(ctx context.Context, folder string, to *Client, scratch string) error {
	dir, err := os.MkdirTemp(scratch, "")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := c.lab.CopyOut(ctx, folder, dir); err != nil {
		return err
	}
	return to.lab.CopyIn(ctx, dir, folder)
}

// caseService runs cases and commands against one adapter.
type caseService struct {
	cases        []harness.Case
	requirements []harness.Requirement

	// mu is held for the whole of each call, and guards the rest.
	mu sync.Mutex
	attachParams
	// A variant with templates of its own gets the session own, so that the common templates stay.
	common, own harness.Session
	last        Job
	// openDir keeps a short path to Dir valid.
	openDir *os.File
}

func (s *caseService) register(methods handler.Map) {
	attachMethod.Handle(methods, s.attach)
	caseMethod.Handle(methods, s.runCase)
}

func (s *caseService) attach(ctx context.Context, params attachParams) (hello Hello, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Dir != "" {
		// This lab is from a checkpoint, and has the same guest at its earlier path.
		s.stopTargets()
		params.Guest = s.Guest
	}
	s.attachParams = params
	if err := harness.AdoptOrphans(); err != nil {
		return hello, err
	}
	// A socket's path has at most 107 bytes, and cases and adapters need the rest.
	const longestDir = 56
	if len(s.Dir) > longestDir {
		if s.openDir, err = os.Open(s.Dir); err != nil {
			return hello, err
		}
		s.Dir = fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), s.openDir.Fd())
	}
	s.common.Dir, s.own.Dir = filepath.Join(s.Dir, "a"), filepath.Join(s.Dir, "b")
	session, err := s.sessionFor(Job{})
	if err != nil {
		return hello, err
	}
	hello.Description, err = session.Describe(ctx)
	hello.Platform, hello.Version = session.Platform(), version.String()
	return hello, err
}

func (s *caseService) runCase(ctx context.Context, job Job) (result Result, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	index := slices.IndexFunc(s.cases, func(c harness.Case) bool { return c.ID == job.Case })
	if index < 0 {
		return result, fmt.Errorf("there is no case %q", job.Case)
	}
	c := s.cases[index]
	if wanted := job.Variant.HostFlags; wanted != nil && !slices.ContainsFunc(platform.Local().Flags, func(flag string) bool { return slices.Contains(wanted, flag) }) {
		result.Case = c.Result(reports.Unavailable, "this host's CPU has no "+strings.Join(wanted, " or "))
		return result, nil
	}
	session, err := s.sessionFor(job)
	if err != nil {
		return result, err
	}
	if job.First != nil {
		result.Case, result.Logs = session.RunMoved(ctx, c, *job.First)
		return result, nil
	}
	if err := os.RemoveAll(session.TransferDir()); err != nil {
		return result, err
	}
	if result.Case, result.Logs = session.Run(ctx, c); c.Moved != nil && result.Case.Outcome == reports.Pass {
		result.TransferDir, result.MovedTo = session.TransferDir(), c.MovedTo
	}
	return result, nil
}

func (s *caseService) sessionFor(job Job) (*harness.Session, error) {
	last := s.last
	s.last = job
	if job.Variant.Name != last.Variant.Name || job.Round != last.Round {
		s.stopTargets()
		if err := s.own.ForgetShared(); err != nil {
			return nil, err
		}
	}
	if job.Round != last.Round {
		if err := s.common.ForgetShared(); err != nil {
			return nil, err
		}
	}
	session := &s.common
	if job.Variant.OwnTemplates {
		session = &s.own
	}
	session.Adapter = slices.Concat(s.Adapter, job.Variant.AdapterArgs)
	session.Mode, session.Self, session.Observer, session.SecondHosts = s.Mode, s.Self, s.Observer, s.SecondHosts
	if session.Tamper = job.Variant.Tamper; job.Variant.Outside {
		session.Observer = harness.ObserveAlways
	}
	session.Guest, session.Requirements = s.Guest, s.requirements
	session.Guest.Cmdline += " " + job.Variant.Cmdline
	return session, os.MkdirAll(session.Dir, 0o700)
}

func (s *caseService) stopTargets() {
	s.common.StopTarget()
	s.own.StopTarget()
}
