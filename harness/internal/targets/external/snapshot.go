package external

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/rundelay"
)

const (
	// originFile lies beside the VMM's own files, and is written last.
	originFile  = adapter.OwnFile
	undoTimeout = 10 * time.Second
)

// origin is what a restore needs beyond the VMM's own snapshot.
type origin struct {
	Boot adapter.BootRequest `json:"boot"`
	// HostArgs is what VMM.HostArgs returned for that boot.
	HostArgs []string `json:"host_args,omitempty"`
	// Guest is nil if the guest was not prepared.
	Guest *protocol.Declaration `json:"guest"`
}

func readOrigin(snapshot string) (o origin, err error) {
	text, err := os.ReadFile(filepath.Join(snapshot, originFile))
	if err == nil {
		err = json.Unmarshal(text, &o)
	}
	if err != nil {
		return o, &adapter.Error{Message: fmt.Sprintf("%s is not a snapshot of this adapter: %v", snapshot, err), Cause: adapter.CauseSnapshot, Refused: true}
	}
	return o, nil
}

func (v *vm) snapshot(ctx context.Context, r adapter.SnapshotRequest) error {
	unmade := os.Mkdir(r.Path, 0o700)
	if unmade != nil && !r.Controls.BarePath {
		return &adapter.Error{Message: unmade.Error(), Cause: adapter.CauseStorage, Phase: phaseCapture}
	}
	err := v.capture(ctx, r)
	if err == nil && !r.StayPaused {
		err = v.resume(ctx)
	}
	if err == nil {
		return nil
	}
	// The undo has its own deadline, because the operation's may be what failed.
	undoing, cancel := rundelay.Host.WithTimeout(v.life, undoTimeout, nil)
	defer cancel()
	if failure, ok := errors.AsType[*adapter.Error](err); ok && failure.Phase == phaseQuiesce {
		// A pause that failed may have stopped some VPs. A VMM that thinks they run refuses this, which does no harm.
		_ = v.driver.Resume(undoing)
	}
	var discarded error
	if !r.Controls.BarePath {
		discarded = os.RemoveAll(r.Path)
	} else if unmade == nil && os.Remove(r.Path) != nil {
		// Whether what the VMM has left is a snapshot is then for the VMM to say.
		discarded = v.writeOrigin(r)
	}
	if undo := errors.Join(discarded, v.resume(undoing)); undo != nil {
		if failure, ok := errors.AsType[*adapter.Error](err); ok {
			failure.Undo = undo.Error()
		}
		v.stop(err)
	}
	return err
}

func (v *vm) capture(ctx context.Context, r adapter.SnapshotRequest) error {
	if !r.SkipPrepare && v.hold.Guest == nil {
		if err := v.prepare(ctx); err != nil {
			return err
		}
	}
	v.agent.Close()
	if err := v.pause(ctx); err != nil {
		return err
	}
	if err := v.phase(ctx, phaseCapture, func(ctx context.Context) error { return v.driver.Save(ctx, r) }); err != nil {
		return err
	}
	if err := v.saveDisk(r.Path); err != nil {
		return err
	}
	return v.writeOrigin(r)
}

func (v *vm) writeOrigin(r adapter.SnapshotRequest) error {
	text, err := json.Marshal(origin{Boot: v.origin.Boot, HostArgs: v.origin.HostArgs, Guest: v.hold.Guest})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(r.Path, originFile), text, 0o600)
}
