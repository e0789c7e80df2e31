package rig

import (
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/clonecheck/clonecheck/harness"
)

// transfer is what the first half of a case leaves for its second; see harness.Case.Moved.
type transfer[Facts any] struct {
	Snapshot *Snapshot
	Facts    Facts
}

const transferFile = "transfer.json"

// CaptureForTransfer returns a last capture into the case's transfer directory.
func CaptureForTransfer(t *harness.T) Capture {
	t.Try(os.Mkdir(t.TransferDir(), 0o700))
	return Capture{Last: true, Path: filepath.Join(t.TransferDir(), "snapshot")}
}

// Depart ends the first half with its positive control: the snapshot restores where it was made. Facts asks that
// clone for what the second half needs.
func Depart[Facts any](snapshot *Snapshot, facts func(clone *VM) Facts) {
	t := snapshot.T
	text, err := json.Marshal(transfer[Facts]{snapshot, facts(snapshot.Raw())})
	t.Try(err)
	t.Check("on the first host: the restore works", true, "a guest that answers", "a guest that answers")
	t.Try(os.WriteFile(filepath.Join(t.TransferDir(), transferFile), text, 0o600))
}

// Arrive returns what Depart has left.
func Arrive[Facts any](t *harness.T) (*Snapshot, Facts) {
	text, err := os.ReadFile(filepath.Join(t.TransferDir(), transferFile))
	t.Try(err)
	var arrived transfer[Facts]
	t.Try(json.Unmarshal(text, &arrived))
	return arrived.Snapshot.For(t), arrived.Facts
}
