package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/output"
	"github.com/clonecheck/clonecheck/harness/internal/rootfs"
	"github.com/clonecheck/clonecheck/harness/internal/scratch"
	"github.com/clonecheck/clonecheck/harness/internal/setup"
	"github.com/clonecheck/clonecheck/harness/internal/version"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/reports/auditreport"
	"github.com/clonecheck/clonecheck/suites/audit"
)

// auditCall is the audit in a worker.
var auditCall = worker.Command[audit.Half, audit.Readings]{Name: "audit", Run: audit.Run}

// auditPlan is what the user asks for.
type auditPlan struct {
	audit.Plan
	Setup setup.Options
	// One of RootFS and Image is set. Out may be empty.
	RootFS, Image, Out string

	started time.Time
}

var auditLayout = output.Layout{Results: auditreport.Audit.Files(), Wrote: auditreport.Audit.Wrote, Logs: "audit-logs"}

// Execute returns an error for a mistake in the plan, and for an output folder that cannot be written.
func (p auditPlan) Execute(ctx context.Context) (*auditreport.Result, error) {
	if err := p.Validate(); err != nil {
		return nil, err
	}
	p.started = time.Now()
	// The worker ends by itself at the time-out, and then needs a moment to answer with its logs.
	overdue, cancel := p.Bound(ctx, audit.HookQuery+2*time.Second)
	defer cancel()
	ctx, cancel = p.Bound(ctx, 0)
	defer cancel()
	unpacked, err := scratch.New()
	if err != nil {
		return nil, err
	}
	defer unpacked.Close()
	if err := p.openRoot(ctx, unpacked.Path); err != nil {
		return nil, during(ctx, "reading the image", err)
	}
	place, err := setup.Resolve(ctx, p.Setup)
	if err != nil {
		return nil, during(ctx, "finding the target", err)
	}
	var folder *output.Folder
	if p.Out != "" {
		if folder, err = output.Open(p.Out, auditLayout); err != nil {
			return nil, err
		}
		defer folder.Close()
	}
	answer := p.run(ctx, overdue, place)
	result := &answer.Result
	result.Suite, result.Image, result.Target = version.String(), cmp.Or(p.Image, p.RootFS), p.Setup.Target.Name
	if folder == nil {
		return result, nil
	}
	result.Logs, err = folder.SaveLogs("", answer.Logs)
	return result, errors.Join(err, folder.Explain(result.Write(p.Out)))
}

// earlierResults are what opening the output folder removes. That folder may lie within the root.
func (p *auditPlan) earlierResults() (paths []string) {
	if p.Out == "" {
		return nil
	}
	for _, name := range append([]string{auditLayout.Logs}, auditLayout.Results...) {
		paths = append(paths, filepath.Join(p.Out, name))
	}
	return paths
}

func (p *auditPlan) openRoot(ctx context.Context, scratch string) (err error) {
	guest := &p.Setup.Image
	if p.Image != "" {
		if guest.Root, err = rootfs.OpenImage(ctx, lab.Architecture(p.Setup.LabHost), p.Image, scratch); err != nil {
			return fmt.Errorf("--image: %w", err)
		}
	} else if guest.Root, err = rootfs.Open(ctx, p.RootFS, scratch, p.earlierResults()...); err != nil {
		return fmt.Errorf("--rootfs: %w", err)
	}
	// As with `docker run`, a command replaces the image's and follows its entry point.
	switch root := guest.Root; {
	case p.OwnInit && len(guest.Workload) == 0:
		guest.Workload = []string{"/sbin/init"}
	case p.OwnInit:
	case len(guest.Workload) == 0:
		guest.Workload = slices.Concat(root.Entrypoint, root.Command)
	default:
		guest.Workload = slices.Concat(root.Entrypoint, guest.Workload)
	}
	if len(guest.Workload) == 0 {
		return errors.New("name a command that keeps running, after --, or give --init: clonecheck audit --rootfs EXT4|TAR|DIR -- COMMAND")
	}
	if guest.OwnInit = p.OwnInit; p.OwnInit {
		// The reference kernel lacks much that an init needs.
		p.Setup.Kernel = cmp.Or(p.Setup.Kernel, "distribution")
	}
	p.Dir, p.Env = guest.Root.Dir, guest.Root.Env
	return nil
}

// run turns every failure into a result, so that CI has one to show.
func (p auditPlan) run(ctx, overdue context.Context, place *setup.Setup) (answer audit.Answer) {
	if place.Target.Unavailable != "" {
		return audit.Answer{Result: auditreport.Result{Outcome: auditreport.Unavailable, Error: place.Target.Unavailable}}
	}
	defer place.Close()
	// Each reads all of the image.
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return p.FindKeys(groupCtx, p.Setup.Image.Root.Files) })
	group.Go(func() error { return place.Prepare(groupCtx) })
	err := during(ctx, "packing the guest", group.Wait())
	if err == nil {
		answer, err = p.call(overdue, place)
		err = cmp.Or(p.Setup.Image.Root.CheckUnchanged(), during(ctx, "running the VMM", err))
	}
	if err != nil {
		answer.Result = auditreport.Result{Outcome: auditreport.Broken, Error: err.Error()}
		if exit.Of(err) == exit.Unavailable {
			answer.Result.Outcome = auditreport.Unavailable
		}
	}
	return answer
}

// call makes the two boots side by side if there is a second lab. Otherwise the repaired one comes first, so that a hook that
// fails is soon known.
func (p auditPlan) call(ctx context.Context, place *setup.Setup) (audit.Answer, error) {
	second := place.StartLater(ctx)
	defer second.Stop()
	first, _, err := place.AttachAvailable(ctx)
	if err != nil {
		return audit.Answer{}, err
	}
	defer first.Stop()
	key := rand.Text()
	boot := func(ctx context.Context, client *worker.Client, repair bool) (audit.Readings, error) {
		half := audit.Half{Plan: p.Plan, Key: key, Repair: repair}
		// A lab has a clock of its own, so the worker is told no deadline.
		half.Spent = time.Since(p.started)
		return auditCall.Call(ctx, client, half, func(line string) { fmt.Fprintln(p.Setup.Progress, line) })
	}
	rawCtx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var raw audit.Readings
	var beside errgroup.Group
	other := second.Worker()
	if other != nil {
		beside.Go(func() (err error) {
			raw, err = boot(rawCtx, other, false)
			return err
		})
	}
	repaired, err := boot(ctx, first, true)
	switch {
	case err != nil || repaired.Result.Outcome != "":
		giveUp()
		_ = beside.Wait() // The first failure is the audit's.
	case other == nil:
		raw, err = boot(ctx, first, false)
	default:
		err = beside.Wait()
	}
	return p.Judge(repaired, raw), err
}

// during replaces an error that the end of ctx has caused.
func during(ctx context.Context, doing string, err error) error {
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%s: %w", doing, context.Cause(ctx))
	}
	return err
}
