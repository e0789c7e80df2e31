package mutants

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/clonecheck/clonecheck/harness/adapter"
)

var lyingAdapters = []Mutant{
	{
		ID: "runs-uncounted", Title: "The adapter runs a clone with a bad target, and then reports a refusal with no VP run",
		Kind: Lie, Requirements: of("VP-2"), Aim: of("vp/bad-target"),
		target: replaceRestore(runThenRefuse),
	},
	{
		ID: "id-source-faked", Title: "The adapter draws from the ID source and reports those bytes, but the VMM draws its own",
		Kind: Lie, Requirements: of("GEN-1"), Aim: of("gen/id-from-source"),
		target: replaceRestore(func(ctx context.Context, inner adapter.Target, r adapter.RestoreRequest) (adapter.RestoreResult, error) {
			drawn := takeSource(ctx, &r.Controls.GenerationSource)
			result, err := inner.Restore(ctx, r)
			copy(result.Generation[:], drawn)
			return result, err
		}),
	},
	{
		ID: "seed-source-faked", Title: "The adapter draws from the entropy source, but the VMM sends a seed of its own",
		Kind: Lie, Requirements: of("ENT-1"), Also: of("ENT-2", "ENT-3", "ENT-4"), Aim: of("ent/seed-reaches-kernel"),
		target: replaceRestore(func(ctx context.Context, inner adapter.Target, r adapter.RestoreRequest) (adapter.RestoreResult, error) {
			takeSource(ctx, &r.Controls.EntropySource)
			return inner.Restore(ctx, r)
		}),
	},
	{
		ID: "destroy-faked", Title: "The adapter reports a clone as destroyed, and only pauses it",
		Kind: Lie, Requirements: of("REP-6"), Aim: of("rep/nothing-left"),
		target: func(inner adapter.Target) adapter.Target { return &pauseOnDestroy{Target: inner} },
	},
	{
		ID: "read-back-faked", Title: "The adapter reports a clock error whenever it is asked to skew a TSC",
		Kind: UnseenLie, Requirements: of("CLK-4"), Aim: of("clk/read-back"),
		target: inventRefusals(func(controls adapter.Controls) *adapter.Error {
			if controls.SkewVP == nil {
				return nil
			}
			return &adapter.Error{Message: "a TSC reads back wrong", Cause: adapter.CauseClock, Phase: "clocks", VP: controls.SkewVP, Refused: true}
		}),
	},
	{
		ID: "lesser-host-faked", Title: "The adapter reports a missing feature whenever it is asked to mask one",
		Kind: UnseenLie, Requirements: of("CPU-2"), Also: of("CPU-4"), Aim: of("cpu/lesser-host"),
		target: inventRefusals(func(controls adapter.Controls) *adapter.Error {
			if len(controls.HostWithout) == 0 {
				return nil
			}
			return &adapter.Error{
				Message: fmt.Sprint("the host lacks ", controls.HostWithout), Cause: adapter.CauseCPU, Phase: "validate",
				Refused: true, Mismatches: of(string(adapter.AlterFeatures)),
			}
		}),
	},
}

type restoreFunc func(context.Context, adapter.Target, adapter.RestoreRequest) (adapter.RestoreResult, error)

type replacedRestore struct {
	adapter.Target
	restore restoreFunc
}

func (a replacedRestore) Restore(ctx context.Context, r adapter.RestoreRequest) (adapter.RestoreResult, error) {
	return a.restore(ctx, a.Target, r)
}

func replaceRestore(restore restoreFunc) func(adapter.Target) adapter.Target {
	return func(inner adapter.Target) adapter.Target { return replacedRestore{inner, restore} }
}

// runThenRefuse runs the refused clone under a second name, so that the status of the first counts no run.
func runThenRefuse(ctx context.Context, inner adapter.Target, r adapter.RestoreRequest) (adapter.RestoreResult, error) {
	result, err := inner.Restore(ctx, r)
	if err == nil || r.VPs == nil {
		return result, err
	}
	r.VM, r.VPs, r.SkipRepair = r.VM+"-hidden", nil, true
	if _, hiddenErr := inner.Restore(ctx, r); hiddenErr == nil {
		// The guest runs for two seconds, or until it has left a trace.
		for range 40 {
			if console, err := os.Stat(filepath.Join(r.Dir, adapter.ConsoleFile)); err == nil && console.Size() > 0 {
				break
			}
			time.Sleep(50 * time.Millisecond)
		}
	}
	_ = inner.Destroy(ctx, r.Request)
	return result, err
}

// takeSource removes an injected source from a request, and makes one draw from it.
func takeSource(ctx context.Context, source *string) []byte {
	path := *source
	*source = ""
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err != nil {
		return nil
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	drawn, _ := io.ReadAll(io.LimitReader(conn, 64))
	return drawn
}

// pauseOnDestroy destroys a clone only when the harness uses its name again.
type pauseOnDestroy struct {
	adapter.Target
	// kept holds the names of the clones that it has made.
	kept sync.Map
}

func (p *pauseOnDestroy) Restore(ctx context.Context, r adapter.RestoreRequest) (adapter.RestoreResult, error) {
	if _, taken := p.kept.Swap(r.VM, true); taken {
		_ = p.Target.Destroy(ctx, r.Request)
	}
	return p.Target.Restore(ctx, r)
}

func (p *pauseOnDestroy) Destroy(ctx context.Context, r adapter.Request) error {
	if _, clone := p.kept.Load(r.VM); clone && p.Pause(ctx, r) == nil {
		return nil
	}
	return p.Target.Destroy(ctx, r)
}

// refuser answers a request that has certain controls with an error, and never tells the VMM of it.
type refuser struct {
	adapter.Target
	invent func(adapter.Controls) *adapter.Error
	// refused holds the error of each clone that was never made.
	refused sync.Map
}

func inventRefusals(invent func(adapter.Controls) *adapter.Error) func(adapter.Target) adapter.Target {
	return func(inner adapter.Target) adapter.Target { return &refuser{Target: inner, invent: invent} }
}

func (f *refuser) Restore(ctx context.Context, r adapter.RestoreRequest) (adapter.RestoreResult, error) {
	if failure := f.invent(r.Controls); failure != nil {
		f.refused.Store(r.VM, failure)
		return adapter.RestoreResult{}, failure
	}
	f.refused.Delete(r.VM)
	return f.Target.Restore(ctx, r)
}

func (f *refuser) Resume(ctx context.Context, r adapter.Request) error {
	if failure := f.invent(r.Controls); failure != nil {
		return failure
	}
	return f.Target.Resume(ctx, r)
}

func (f *refuser) Status(ctx context.Context, r adapter.Request) (adapter.Status, error) {
	if failure, ok := f.refused.Load(r.VM); ok {
		return adapter.Status{State: adapter.Stopped, Error: failure.(*adapter.Error)}, nil
	}
	return f.Target.Status(ctx, r)
}
