package doctor

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/initramfs/kernel"
)

const (
	// A run on hardware keeps a dozen sparse snapshots in its scratch folder, and the cache holds a
	// distribution's kernel with its modules.
	scratchMiB, cacheMiB = 1024, 512
)

// freeMiB returns the room in a writable folder, or in the one where it would be made.
func freeMiB(dir string) (uint64, error) {
	var disk unix.Statfs_t
	err := unix.Statfs(dir, &disk)
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		return freeMiB(parent)
	}
	if err == nil {
		err = unix.Access(dir+"/.", unix.W_OK|unix.X_OK)
	}
	return disk.Bavail * uint64(disk.Bsize) >> 20, err
}

// room reports on a folder, and says whether it can be written.
func (e examination) room(subject, dir, variable string, wantMiB uint64) bool {
	free, err := freeMiB(dir)
	switch {
	case err != nil:
		e.say(broken, subject, "%s: %v; set %s to a writable folder", dir, err, variable)
	case free < wantMiB:
		e.say(broken, subject, "%s has %d MiB free and may need %d; make room, or set %s", dir, free, wantMiB, variable)
	default:
		e.say(good, subject, "%s has %.1f GiB free", dir, float64(free)/1024)
	}
	return err == nil && free > 0
}

func (e examination) scratch() bool {
	if _, err := os.Stat(os.TempDir()); err != nil {
		e.say(broken, "scratch space", "%v; set TMPDIR to a writable folder", err)
		return false
	}
	return e.room("scratch space", os.TempDir(), "TMPDIR", scratchMiB)
}

// kernel says whether a run would have a guest kernel, or could try to fetch one.
func (e examination) kernel(ctx context.Context) bool {
	found, err := kernel.Find(ctx, kernel.Options{Path: e.Kernel, ReadOnly: true})
	if err != nil && (e.Kernel == "" || e.Kernel == "distribution") {
		e.say(lacking, "guest kernel", "%v", err)
		return true
	}
	if err != nil {
		e.say(broken, "guest kernel", "%v", err)
		return false
	}
	e.say(good, "guest kernel", "Linux %s, %s", found.Release, found.Image)
	modules, err := found.Modules(kernel.GuestDrivers...)
	if err != nil {
		e.say(broken, "guest drivers", "%v", err)
		return false
	}
	e.say(good, "guest drivers", "none is known to be missing; %d modules to load", len(modules))
	if modules, err = found.Modules(kernel.LabDrivers...); err != nil {
		e.say(lacking, "lab drivers", "%v\nThe lab will look for another kernel for itself.", err)
	} else {
		e.say(good, "lab drivers", "none is known to be missing; %d modules to load", len(modules))
	}
	return true
}
