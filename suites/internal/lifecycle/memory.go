package lifecycle

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/internal/rig"
)

// digestTree digests the names and contents of a snapshot's files, passing over their holes.
func digestTree(t *harness.T, root string) string {
	hash := xxhash.New()
	t.Try(filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		return digestFile(hash, file)
	}))
	return fmt.Sprintf("%016x", hash.Sum64())
}

// digestFile leaves out pages of zeros, since a file system may turn a hole into one when it is read.
func digestFile(hash io.Writer, file *os.File) error {
	const pageSize = 4096
	buffer := make([]byte, 256*pageSize)
	for at := int64(0); ; {
		start, err := file.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		}
		end, holeErr := file.Seek(start, unix.SEEK_HOLE)
		if err := errors.Join(err, holeErr); err != nil {
			return err
		}
		for at = start; at < end; {
			n, err := file.ReadAt(buffer[:min(end-at, int64(len(buffer)))], at)
			if err != nil {
				return err
			}
			for page := range slices.Chunk(buffer[:n], pageSize) {
				if bytes.Count(page, []byte{0}) != len(page) {
					_, _ = hash.Write(binary.LittleEndian.AppendUint64([]byte(file.Name()), uint64(at)))
					_, _ = hash.Write(page)
				}
				at += int64(len(page))
			}
		}
	}
}

func checkMemory(what string, vm *rig.VM, key uint64) {
	wrong, err := rig.TryAsk(vm, probe.CheckMemory, key)
	vm.T.Must(vm.T.Check(what+": pages that differ", err == nil && wrong == 0, 0, fmt.Sprint(wrong, " ", err)))
}

func privateMemory(t *harness.T) {
	const ofParent, ofWriter, ofLaterParent = 1, 2, 3
	// A snapshot of this case's own: a target that shares memory would spoil a template.
	parent := rig.Boot(t, rig.Guest{VPs: 1})
	rig.Ask(parent, probe.FillMemory, ofParent)
	survives := t.Description.Has(adapter.SourceSurvives)
	snapshot := parent.Snapshot(rig.Capture{Last: !survives})
	files := digestTree(t, snapshot.Path)

	writer := snapshot.Clone()
	checkMemory("a clone", writer, ofParent)
	rig.Ask(writer, probe.FillMemory, ofWriter)
	t.Must(harness.Equal(t, "the snapshot's files after a clone's write", files, digestTree(t, snapshot.Path)))
	sibling := snapshot.Clone()
	if survives {
		checkMemory("the parent after a clone's write", parent, ofParent)
		rig.Ask(parent, probe.FillMemory, ofLaterParent)
	}
	checkMemory("a sibling after the others' writes", sibling, ofParent)
	rig.Ask(sibling, probe.FillMemory, ofLaterParent)
	checkMemory("the first clone after the others' writes", writer, ofWriter)

	second := writer.Snapshot(rig.Capture{Last: true})
	harness.Equal(t, "the snapshot's files after a snapshot of its clone", files, digestTree(t, snapshot.Path))
	// The second snapshot must stand alone.
	sibling.Destroy()
	t.Try(os.RemoveAll(snapshot.Path))
	checkMemory("a clone of the clone", second.CheckRestores("a clone of the clone", rig.RestoreRequest{}), ofWriter)
}

func highMemory(t *harness.T) {
	const memoryMiB = 4096
	if t.Description.DenseSnapshots {
		var disk unix.Statfs_t
		t.Try(unix.Statfs(filepath.Dir(t.NewPath("room")), &disk))
		if free, needed := disk.Bavail*uint64(disk.Bsize)>>20, uint64(2*memoryMiB+512); free < needed {
			t.Unavailablef("two snapshots of this target need %d MiB, and the host's scratch folder has %d", needed, free)
		}
	}
	vm := rig.Boot(t, rig.Guest{VPs: 1, MemoryMiB: memoryMiB})
	for key, what := range []string{"a clone", "a clone of a clone"} {
		if highest := rig.Ask(vm, probe.FillMemory, uint64(key+1)); highest < 1<<32 {
			t.Brokenf("the guest put no page of the pattern above 4 GiB; its highest is at %#x", highest)
		}
		vm = vm.Snapshot(rig.Capture{Last: true}).CheckRestores(what, rig.RestoreRequest{})
		checkMemory(what, vm, uint64(key+1))
	}
}

func cloneOfClone(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	census := template.Census()
	child := template.Restore(rig.RestoreRequest{VPs: new(rig.Plain.VPs)})
	rig.Ask(child, probe.SetWall, time.Unix(1e9, 0))
	second := child.Snapshot(rig.Capture{Last: true})
	second.CheckRefused(census, "the first snapshot's number of VPs", rig.RestoreRequest{VPs: new(rig.Plain.Online)}, "vp-target")
	clone := second.CheckRestores("no target", rig.RestoreRequest{})
	clone.CheckVPs("no target", rig.Plain.VPs)
	clone.CheckWallClock("no target")
}
