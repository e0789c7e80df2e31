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
		target: runThenRefuse,
	},
	{
		ID: "id-source-faked", Title: "The adapter draws from the ID source and reports those bytes, but the VMM draws its own",
		Kind: Lie, Requirements: of("GEN-1"), Aim: of("gen/id-from-source"),
		target: func(a *target) {
			a.restore = func(ctx context.Context, r adapter.RestoreRequest) (adapter.RestoreResult, error) {
				drawn := takeSource(ctx, &r.Controls.GenerationSource)
				result, err := a.Target.Restore(ctx, r)
				copy(result.Generation[:], drawn)
				return result, err
			}
		},
	},
	{
		ID: "seed-source-faked", Title: "The adapter draws from the entropy source, but the VMM sends a seed of its own",
		Kind: Lie, Requirements: of("ENT-1"), Also: of("ENT-2", "ENT-3", "ENT-4"), Aim: of("ent/seed-reaches-kernel"),
		target: func(a *target) {
			a.editRestore(func(ctx context.Context, r *adapter.RestoreRequest) { takeSource(ctx, &r.Controls.EntropySource) })
		},
	},
	{
		ID: "destroy-faked", Title: "The adapter reports a clone as destroyed, and only pauses it",
		Kind: Lie, Requirements: of("REP-6"), Aim: of("rep/nothing-left"),
		target: pauseOnDestroy,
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

// runThenRefuse runs the refused clone under a second name, so that the status of the first counts no run.
func runThenRefuse(a *target) {
	a.restore = func(ctx context.Context, r adapter.RestoreRequest) (adapter.RestoreResult, error) {
		result, err := a.Target.Restore(ctx, r)
		if err == nil || r.VPs == nil {
			return result, err
		}
		r.VM, r.VPs, r.SkipRepair = r.VM+"-hidden", nil, true
		if _, hiddenErr := a.Target.Restore(ctx, r); hiddenErr == nil {
			// The guest runs for two seconds, or until it has left a trace.
			for range 40 {
				if console, err := os.Stat(filepath.Join(r.Dir, adapter.ConsoleFile)); err == nil && console.Size() > 0 {
					break
				}
				time.Sleep(50 * time.Millisecond)
			}
		}
		_ = a.Target.Destroy(ctx, r.Request)
		return result, err
	}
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
func pauseOnDestroy(a *target) {
	var clones sync.Map
	a.editRestore(func(ctx context.Context, r *adapter.RestoreRequest) {
		if _, taken := clones.Swap(r.VM, true); taken {
			_ = a.Target.Destroy(ctx, r.Request)
		}
	})
	a.destroy = func(ctx context.Context, r adapter.Request) error {
		if _, clone := clones.Load(r.VM); clone && a.Pause(ctx, r) == nil {
			return nil
		}
		return a.Target.Destroy(ctx, r)
	}
}

// inventRefusals answers a request that has certain controls with an error, and never tells the VMM of it.
func inventRefusals(invent func(adapter.Controls) *adapter.Error) func(*target) {
	return func(a *target) {
		var refused sync.Map // from the name of a clone that was never made to its error
		a.restore = func(ctx context.Context, r adapter.RestoreRequest) (adapter.RestoreResult, error) {
			if failure := invent(r.Controls); failure != nil {
				refused.Store(r.VM, failure)
				return adapter.RestoreResult{}, failure
			}
			refused.Delete(r.VM)
			return a.Target.Restore(ctx, r)
		}
		a.resume = func(ctx context.Context, r adapter.Request) error {
			if failure := invent(r.Controls); failure != nil {
				return failure
			}
			return a.Target.Resume(ctx, r)
		}
		a.status = func(ctx context.Context, r adapter.Request) (adapter.Status, error) {
			if failure, ok := refused.Load(r.VM); ok {
				return adapter.Status{State: adapter.Stopped, Error: failure.(*adapter.Error)}, nil
			}
			return a.Target.Status(ctx, r)
		}
	}
}
