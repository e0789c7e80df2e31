package vmm_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/clonecheck/clonecheck/vmm"
)

// sweep fails each backend call of an operation in turn: once alone, and once with all that follow it.
// Check gets the operation's error, and only if a call did fail.
func sweep(t *testing.T, setUp func(*world) (operation func() error, check func(failure *vmm.Error, undoFails bool))) {
	for call, reached := 1, true; reached; call++ {
		for _, last := range []int{call, math.MaxInt} {
			t.Run(fmt.Sprintf("call=%d,onwards=%t", call, last > call), func(t *testing.T) {
				w := newWorld(t)
				reached = false
				operation, check := setUp(w)
				w.hypervisor.arm(call, last)
				err := operation()
				if reached = w.hypervisor.disarm() >= call; !reached {
					require.NoError(t, err)
					require.Greater(t, call, 3*capacity, "the sweep was too short to mean anything")
					return
				}
				failure := typed(t, err)
				require.ErrorIs(t, failure.Err, errInjected)
				assert.Equal(t, vmm.CauseBackend, failure.Cause)
				if last == call {
					assert.Equal(t, w.hypervisor.failedVP, failure.VP)
					require.NoError(t, failure.Undo)
				}
				check(failure, last > call)
			})
		}
	}
}

func TestEachFailingCallOfABoot(t *testing.T) {
	sweep(t, func(w *world) (func() error, func(*vmm.Error, bool)) {
		var g *guest
		return func() (err error) { g, err = w.tryBoot(nil); return err },
			func(*vmm.Error, bool) { assert.Zero(w, g.look().entered) }
	})
}

func TestEachFailingCallOfARestore(t *testing.T) {
	sweep(t, func(w *world) (func() error, func(*vmm.Error, bool)) {
		path := w.template()
		var clone *guest
		restore := func() (err error) { clone, err = w.restore(w.Context(), path, nil); return err }
		return restore, func(failure *vmm.Error, undoFails bool) {
			assert.Same(w, failure, clone.wasRefused(failure))
			if undoFails && clone.look().closed {
				require.ErrorIs(w, failure.Undo, errInjected)
			}
			require.NoError(w, restore())
			clone.isAtWork()
		}
	})
}

func TestEachFailingCallOfASnapshot(t *testing.T) {
	sweep(t, func(w *world) (func() error, func(*vmm.Error, bool)) {
		source, path := w.boot(), w.newPath()
		capture := func() error { return source.Snapshot(w.Context(), path, vmm.SnapshotOptions{}) }
		return capture, func(failure *vmm.Error, undoFails bool) {
			left, _ := os.ReadDir(filepath.Dir(path))
			assert.Len(w, left, 1, "only the kernel")
			if undoFails {
				require.ErrorIs(w, failure.Undo, errInjected)
				require.ErrorIs(w, source.Err(), errInjected)
				assert.Zero(w, source.look().running)
				return
			}
			source.isAtWork()
			require.NoError(w, capture())
			source.isAtWork()
		}
	})
}

func TestEachFailingCallOfAResume(t *testing.T) {
	sweep(t, func(w *world) (func() error, func(*vmm.Error, bool)) {
		g := w.boot()
		g.look().vps[1].timer = 77
		require.NoError(w, errors.Join(g.Prepare(w.Context()), g.Pause(w.Context())))
		resume := func() error { return g.Resume(w.Context()) }
		return resume, func(*vmm.Error, bool) {
			assert.Equal(w, capacity, g.look().entered, "no VP ran again")
			assert.True(w, g.Paused() && g.held.Load())
			require.NoError(w, resume())
			g.isAtWork()
			assert.EqualValues(w, 77, g.look().vps[1].timer)
		}
	})
}

func TestAResumeEntersTheHypervisorBeforeItSetsTheClocks(t *testing.T) {
	g := newWorld(t).boot()
	require.NoError(t, errors.Join(g.Pause(t.Context()), g.Resume(t.Context())))
	assert.Zero(t, g.look().lateEntries)
}

var (
	restorePhases = []vmm.Phase{
		vmm.PhaseValidate, vmm.PhaseDraw, vmm.PhaseCreate, vmm.PhaseLoad, vmm.PhaseClocks, vmm.PhaseTimers,
		vmm.PhasePublish, vmm.PhaseStart, vmm.PhaseRepair, vmm.PhaseCommit,
	}
	snapshotPhases = []vmm.Phase{
		vmm.PhasePrepare, vmm.PhaseQuiesce, vmm.PhaseCapture, vmm.PhaseClocks, vmm.PhaseTimers, vmm.PhaseStart, vmm.PhaseThaw,
	}
)

// cancelledAt returns a context, and the function for guest.before that cancels it ahead of a phase.
func cancelledAt(t tester, at vmm.Phase) (context.Context, func(vmm.Phase)) {
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	return ctx, func(phase vmm.Phase) {
		if phase == at {
			cancel()
		}
	}
}

func (w *world) restoreCancelledAt(path string, at vmm.Phase) (*guest, error) {
	ctx, before := cancelledAt(w, at)
	return w.restore(ctx, path, func(*vmm.RestoreConfig) { w.guests[len(w.guests)-1].before = before })
}

func TestACancelInEachPhaseOfARestoreWins(t *testing.T) {
	w := newWorld(t)
	path := w.template()
	for _, phase := range restorePhases {
		clone, err := w.restoreCancelledAt(path, phase)
		failure := typed(t, err)
		started := phase == vmm.PhaseRepair || phase == vmm.PhaseCommit
		assert.Equal(t, vmm.Error{Phase: phase, VP: vmm.NoVP, Cause: vmm.CauseCancelled, Err: context.Canceled, Refused: !started}, *failure)
		assert.Equal(t, started, clone.look().entered > 0, phase)
		assert.True(t, clone.held.Load(), phase)
	}
}

func TestACancelInEachPhaseOfASnapshotIsUndone(t *testing.T) {
	w := newWorld(t)
	source, path := w.boot(), w.newPath()
	for _, phase := range snapshotPhases {
		var ctx context.Context
		ctx, source.before = cancelledAt(t, phase)
		failure := typed(t, source.Snapshot(ctx, path, vmm.SnapshotOptions{}))
		assert.Equal(t, []any{phase, vmm.CauseCancelled}, []any{failure.Phase, failure.Cause})
		assert.NoDirExists(t, path)
		source.isAtWork()
	}
}

func TestAFailedVPStopsTheOthers(t *testing.T) {
	g := newWorld(t).boot()
	g.look().vps[1].crash <- errInjected
	<-g.Done()
	g.awaitRunning(0)
	for _, err := range []error{g.Err(), g.Resume(t.Context()), g.Snapshot(t.Context(), g.w.newPath(), vmm.SnapshotOptions{})} {
		require.ErrorIs(t, err, errInjected)
		assert.Equal(t, 1, typed(t, err).VP)
	}
}

func TestASnapshotDoesNotCostAGuestWithoutAnAgentItsLife(t *testing.T) {
	w := newWorld(t)
	// Nothing in this guest drives vsock, so every connection is refused.
	g, err := w.tryBoot(func(c *vmm.BootConfig) { c.Model = vmm.ModelACPI })
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	failure := typed(t, g.Snapshot(ctx, w.newPath(), vmm.SnapshotOptions{}))
	assert.Equal(t, vmm.CauseDeadline, failure.Cause)
	g.isAtWork()
	assert.NoError(t, g.Snapshot(t.Context(), w.newPath(), vmm.SnapshotOptions{SkipPrepare: true}))
}

func TestInAnyOrderOfOperationsAndFaultsAMachineIsWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		g, snapshots := w.boot(), []string{}
		seen := map[string]bool{g.Generation().String(): true}
		// faulty runs an operation that may meet a failing call or a cancel, and says whether it succeeded.
		faulty := func(t *rapid.T, operation func(context.Context) error) bool {
			var ctx context.Context
			ctx, g.before = cancelledAt(t, rapid.SampledFrom(append(make([]vmm.Phase, 20), snapshotPhases...)).Draw(t, "cancel at"))
			call := rapid.IntRange(0, 80).Draw(t, "failing call")
			w.hypervisor.arm(call, call)
			err := operation(ctx)
			w.hypervisor.disarm()
			if g.before = nil; err != nil {
				require.False(t, typed(t, err).Refused, "only a restore is refused")
			}
			return err == nil
		}
		t.Repeat(map[string]func(*rapid.T){
			"prepare": func(t *rapid.T) {
				if faulty(t, g.Prepare) {
					require.True(t, g.held.Load())
				}
			},
			"pause": func(t *rapid.T) {
				if faulty(t, g.Pause) {
					require.Zero(t, g.look().running)
				}
			},
			"resume": func(t *rapid.T) {
				if faulty(t, g.Resume) {
					g.isAtWork()
				}
			},
			"snapshot": func(t *rapid.T) {
				path, stay := w.newPath(), rapid.Bool().Draw(t, "stay paused")
				made := faulty(t, func(ctx context.Context) error { return g.Snapshot(ctx, path, vmm.SnapshotOptions{StayPaused: stay}) })
				if made {
					snapshots = append(snapshots, path)
				} else {
					require.NoDirExists(t, path)
				}
				if made && stay {
					require.True(t, g.Paused() && g.held.Load())
				} else if g.Err() == nil {
					g.isAtWork()
				}
			},
			"go on in a clone": func(t *rapid.T) {
				if len(snapshots) == 0 {
					t.Skip("nothing to restore")
				}
				at := rapid.SampledFrom(append(make([]vmm.Phase, 20), restorePhases...)).Draw(t, "cancel at")
				clone, err := w.restoreCancelledAt(rapid.SampledFrom(snapshots).Draw(t, "snapshot"), at)
				require.Equal(t, at != "", err != nil, "%v", err)
				require.Equal(t, err != nil, clone.held.Load(), "the workload runs if and only if the restore succeeded")
				if err == nil {
					require.False(t, seen[clone.Generation().String()])
					require.NoError(t, g.Close())
					g, seen[clone.Generation().String()] = clone, true
				}
			},
			"": func(t *rapid.T) {
				if g.Err() != nil {
					// Two faults in one operation, of which the second hit the undo.
					require.Error(t, typed(t, g.Err()).Undo)
					g.awaitRunning(0)
					g = w.boot()
				}
				require.Equal(t, map[bool]int{true: 0, false: capacity}[g.Paused()], g.look().running, "all VPs or none")
			},
		})
	})
}
