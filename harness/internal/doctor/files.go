package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/initramfs/kernel"
)

const (
	cacheVariable = "CLONECHECK_CACHE"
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

// cache reports on the folder that kernel.CacheDir would create, and returns those that may hold a kernel.
func (e examination) cache() []string {
	dirs := []string{os.Getenv(cacheVariable)}
	if dirs[0] == "" {
		home, err := os.UserCacheDir()
		if dirs = nil; err == nil {
			dirs = []string{filepath.Join(home, "clonecheck")}
			_, err = freeMiB(dirs[0])
		}
		if err != nil {
			dirs = append(dirs, filepath.Join(os.TempDir(), fmt.Sprintf("clonecheck-cache-%d", os.Getuid())))
		}
	}
	e.room("cache", dirs[len(dirs)-1], cacheVariable, cacheMiB)
	return dirs
}

// shadowCache keeps the search for a kernel, which unpacks what it finds, from writing to the cache: until
// restore is called, the cache is a temporary folder of links into the real ones.
func shadowCache(caches []string) (restore func(), err error) {
	shadow, err := os.MkdirTemp("", "clonecheck-doctor-")
	if err != nil {
		return nil, err
	}
	for _, cache := range caches {
		cache, _ = filepath.Abs(cache)
		entries, _ := os.ReadDir(cache) // There may be no cache yet.
		for _, entry := range entries {
			if entry.IsDir() {
				// Of two entries with one name, the first is the one that a run would use.
				_ = os.Symlink(filepath.Join(cache, entry.Name()), filepath.Join(shadow, entry.Name()))
			}
		}
	}
	previous := os.Getenv(cacheVariable)
	return func() {
		_ = os.Setenv(cacheVariable, previous)
		os.RemoveAll(shadow)
	}, os.Setenv(cacheVariable, shadow)
}

// kernel says whether a run would have a guest kernel, or could try to fetch one.
func (e examination) kernel(ctx context.Context, caches []string) bool {
	restore, err := shadowCache(caches)
	if err != nil {
		e.say(broken, "guest kernel", "not examined, for want of scratch space: %v", err)
		return false
	}
	defer restore()
	found, err := kernel.Find(ctx, kernel.Options{Path: e.Kernel})
	if err != nil && (e.Kernel == "" || e.Kernel == "distribution") {
		e.say(lacking, "guest kernel", "%v", err)
		return true
	}
	if err != nil {
		e.say(broken, "guest kernel", "%v", err)
		return false
	}
	image, err := filepath.EvalSymlinks(found.Image)
	if err != nil {
		image = found.Image
	}
	e.say(good, "guest kernel", "Linux %s, %s", found.Release, image)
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
