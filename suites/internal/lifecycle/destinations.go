package lifecycle

import (
	"os"
	"path/filepath"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/internal/sparse"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// checkCaptureTo lets the VMM choose. It may refuse the path, and leave all beneath root as it was, or make a whole
// snapshot there. The result says that it has refused.
func (s *stamped) checkCaptureTo(what, root, path string) (refused bool) {
	t, before := s.T, contentsOf(s.T, root)
	// Prepared first, so that there is something to undo.
	s.dirty()
	s.Prepare()
	failure := rig.Failure(t, inject.CaptureTo(s.VM, path))
	t.Must(s.checkUnharmed(what))
	if failure == nil {
		t.Risking(harness.Note("What was at the destination is replaced without a warning.")).
			FromHost().Check(what+": earlier files that are replaced", len(before) == 0, 0, len(before))
		s.checkWhole(what, path)
		return false
	}
	// Only an adapter that sits inside its VMM can tell one cause from another.
	if t.Description.Has(adapter.FailCalls) {
		s.CheckFailed(what, failure, adapter.CauseStorage)
	}
	if before.checkKept(t, what, root) {
		harness.Equal(t.Risking(inject.FilesLeft).FromHost(), what+": files left", 0, len(contentsOf(t, root))-len(before))
	}
	t.Notef("The VMM refuses %s: %s", what, harness.Clip(failure, 300))
	return true
}

func badDestination(t *harness.T) {
	template, _ := pairTemplate(t)
	source := stampedSource(template)
	writeFile := func(path string) error { return os.WriteFile(path, []byte("not a snapshot"), 0o600) }
	refusals := 0
	for _, destination := range []struct {
		what, path string
		// make puts something at the first part of the path.
		make func(path string) error
	}{
		{"a file", "taken", writeFile},
		{"a path below a file", "taken/snapshot", writeFile},
		{"a path whose parent is missing", "missing/snapshot", nil},
		{"an empty directory", "taken", func(path string) error { return os.Mkdir(path, 0o700) }},
		{"a name with odd characters", `-a b,c=d:%20#?&;'"\é`, nil},
	} {
		root := filepath.Dir(inject.Destination(t))
		if destination.make != nil {
			t.Try(destination.make(filepath.Join(root, "taken")))
		}
		if source.checkCaptureTo(destination.what, root, filepath.Join(root, destination.path)) {
			refusals++
		}
		t.Try(os.RemoveAll(root))
	}
	if refusals > 0 {
		source.checkRetry("destinations that are refused", inject.Destination(t))
	}
}

func snapshotReplaced(t *harness.T) {
	template, _ := pairTemplate(t)
	// This guest has more vCPUs, so the end of its saved state outlasts a shorter one that is written over it.
	larger, path := rig.Template(t, rig.Plain), inject.Destination(t)
	t.Try(sparse.CopyTree(larger.Path, path))
	source := stampedSource(template)
	source.checkCaptureTo("another guest's snapshot", path, path)
	t.Try(os.RemoveAll(path))

	if !t.Description.Has(adapter.CapturesClones) {
		t.Notef("The target cannot capture a clone, so no source runs on its own destination.")
		return
	}
	// The clone reads none of the pattern before its capture, so a VMM that maps the snapshot has it only there.
	own := source.Snapshot(rig.Capture{Last: true, Path: path})
	source.VM = own.Clone()
	if what := "the snapshot that the source came from"; source.checkCaptureTo(what, path, path) {
		source.checkRetry(what, inject.Destination(t))
	}
}

func snapshotInUse(t *harness.T) {
	const what = "the snapshot of a clone that runs"
	template, _ := pairTemplate(t)
	source, path := stampedSource(template), inject.Destination(t)
	snapshot, had := source.Snapshot(rig.Capture{Path: path}), source.stamps
	// This one reads none of the pattern until afterwards. Its sibling shows that the pattern was there.
	clone := snapshot.Raw()
	clone.Look()
	t.Must(source.checkWhole("the first capture", path))

	source.checkCaptureTo(what, path, path)
	harm := harness.Critical("A running clone's memory changes under it, to that of the guest that was captured.")
	checkFlawless(t.Risking(harm), what+": that clone", flawOf(clone, had))
}
