package firecracker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
	"github.com/clonecheck/clonecheck/internal/sparse"
)

// diffFile holds a diff until it has been merged.
const diffFile = "memory.diff"

// chain is the memory as of a VM's latest snapshot, which Firecracker's next diff is against. Each file overrides
// those before it. They are held open, because a snapshot may be removed while its VM lives.
type chain struct{ layers []*os.File }

func (c *chain) add(path string) error {
	file, err := os.Open(path)
	if err == nil {
		c.layers = append(c.layers, file)
	}
	return err
}

func (c *chain) close() {
	for _, file := range c.layers {
		file.Close()
	}
	c.layers = nil
}

func (c *chain) restart(path string) error {
	c.close()
	return c.add(path)
}

// merge adds a diff, and replaces it by a whole memory file, as Firecracker's snapshot-editor would. If that
// fails, the diff stays in the chain, since Firecracker will not write its pages again.
func (c *chain) merge(diff, whole string) error {
	if err := c.add(diff); err != nil {
		return err
	}
	if len(c.layers) == 1 {
		// A booted guest's first diff is against zeros.
		return os.Rename(diff, whole)
	}
	if err := errors.Join(sparse.Overlay(whole, c.layers...), os.Remove(diff)); err != nil {
		return fmt.Errorf("merging the diff snapshot: %w", err)
	}
	return c.restart(whole)
}

// checkHoles refuses a scratch folder in which a diff's clean pages could not be told from pages of zeros.
func checkHoles() error {
	if err := sparse.CheckExact(os.TempDir()); err != nil {
		return fmt.Errorf("%w; set TMPDIR to a folder on ext4, XFS, or a tmpfs without huge pages", err)
	}
	return nil
}

func (d driver) Save(ctx context.Context, r adapter.SnapshotRequest) error {
	create := func(kind, memory string) error {
		return d.Put(ctx, "snapshot/create", external.Object{
			"snapshot_type": kind, "snapshot_path": filepath.Join(r.Path, stateFile), "mem_file_path": memory,
		})
	}
	whole, diff := filepath.Join(r.Path, memoryFile), filepath.Join(r.Path, diffFile)
	if r.Machine.Mode == diffMode && !r.Full {
		if err := create("Diff", diff); err != nil {
			return err
		}
		return d.chain.merge(diff, whole)
	}
	if err := create("Full", whole); err != nil || r.Machine.Mode != diffMode {
		return err
	}
	return d.chain.restart(whole)
}

// memoryBackend readies a snapshot's memory for a clone, and returns the mem_backend of snapshot/load.
func (d driver) memoryBackend(ctx context.Context, r adapter.RestoreRequest) (_ external.Object, err error) {
	kind, path := "File", filepath.Join(r.Snapshot, memoryFile)
	switch r.Machine.Mode {
	case uffdMode, hugeMode:
		kind = "Uffd"
		path, err = d.process.StartPageServer(ctx, d.settings.PageServer, path)
	case diffMode:
		// It is for Firecracker to refuse a missing file.
		if err = d.chain.add(path); errors.Is(err, os.ErrNotExist) {
			err = nil
		}
	}
	return external.Object{"backend_type": kind, "backend_path": path}, err
}

func (d driver) Close() {
	d.API.Close()
	d.chain.close()
}
