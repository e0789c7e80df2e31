// Package cache keeps what clonecheck downloads or unpacks, such as kernels, from one run to the next.
package cache

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"
)

const variable = "CLONECHECK_CACHE"

// Preferred returns $CLONECHECK_CACHE, else clonecheck in the user's cache folder.
func Preferred() (string, error) {
	if dir := os.Getenv(variable); dir != "" {
		return dir, nil
	}
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "clonecheck"), err
}

// Location returns the cache's folder, which may not exist yet: Preferred, or a private temporary folder in place of
// a read-only home.
func Location() string {
	if dir, err := Preferred(); err == nil && (os.Getenv(variable) != "" || canCreateIn(dir)) {
		return dir
	}
	return temporaryCache()
}

// Dir creates the folder that Location names, and returns its absolute path.
func Dir() (string, error) {
	dir := Location()
	var err error
	if dir == temporaryCache() {
		err = errors.Join(os.MkdirAll(dir, 0o700), checkPrivate(dir))
	} else {
		err = os.MkdirAll(dir, 0o755)
	}
	if err != nil {
		return "", fmt.Errorf("create the cache: %w; set CLONECHECK_CACHE to a writable folder", err)
	}
	return filepath.Abs(dir)
}

// canCreateIn says whether dir, or else its nearest parent that exists, is a writable folder.
func canCreateIn(dir string) bool {
	err := unix.Access(dir+"/.", unix.W_OK|unix.X_OK)
	if parent := filepath.Dir(dir); errors.Is(err, unix.ENOENT) && parent != dir {
		return canCreateIn(parent)
	}
	return err == nil
}

func temporaryCache() string {
	return filepath.Join(os.TempDir(), fmt.Sprintf("clonecheck-cache-%d", os.Getuid()))
}

// checkPrivate refuses a folder that another user could have filled with a kernel of theirs.
func checkPrivate(dir string) error {
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	owner, ok := info.Sys().(*syscall.Stat_t)
	if !ok || !info.IsDir() || int(owner.Uid) != os.Getuid() || info.Mode().Perm()&0o022 != 0 {
		return fmt.Errorf("%s is not a folder that only you can write to", dir)
	}
	return nil
}

// Readable lists where to look for an entry. A read-only home may hold one all the same.
func Readable() []string {
	var dirs []string
	if dir, err := Preferred(); err == nil && os.Getenv(variable) == "" {
		dirs = append(dirs, dir)
	}
	dir, err := filepath.Abs(Location())
	if err == nil && !slices.Contains(dirs, dir) && (Location() != temporaryCache() || checkPrivate(dir) == nil) {
		dirs = append(dirs, dir)
	}
	return dirs
}

// LookUp returns the cache's folder of that name, or "".
func LookUp(name string) string {
	for _, cache := range Readable() {
		if dir := filepath.Join(cache, name); exists(dir) {
			return dir
		}
	}
	return ""
}

// Fill returns the cache's folder of that name. If there is none, fill makes its contents in a
// staging folder, under a lock, and a rename publishes it.
func Fill(ctx context.Context, name string, progress io.Writer, fill func(staging string) error) (string, error) {
	if dir := LookUp(name); dir != "" {
		return dir, nil
	}
	cache, err := Dir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, name)
	lock := flock.New(dir + ".lock")
	defer lock.Close()
	locked, err := lock.TryLock()
	if err == nil && !locked {
		fmt.Fprintf(progress, "Waiting for another process that is preparing %s.\n", dir)
		_, err = lock.TryLockContext(ctx, 100*time.Millisecond)
	}
	if err != nil {
		return "", fmt.Errorf("lock the cache (CLONECHECK_CACHE chooses another folder): %w", err)
	}
	if exists(dir) {
		return dir, nil
	}

	sweepStaging(cache, name)
	work, err := os.MkdirTemp(cache, name+stagingInfix)
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)
	staging := filepath.Join(work, name)
	if err := errors.Join(os.WriteFile(filepath.Join(work, stagingMark), nil, 0o644), os.Mkdir(staging, 0o755)); err != nil {
		return "", err
	}
	if err := fill(staging); err != nil {
		return "", err
	}
	return dir, os.Rename(staging, dir)
}

// The cache may be a folder with other files in it, so a staging folder is known by a mark inside it.
const (
	stagingInfix = ".new-"
	stagingMark  = ".clonecheck-staging"
)

// sweepStaging removes what killed processes left of one entry. The caller holds that entry's lock.
func sweepStaging(cache, name string) {
	entries, _ := os.ReadDir(cache)
	for _, entry := range entries {
		path := filepath.Join(cache, entry.Name())
		if entry.IsDir() && strings.HasPrefix(entry.Name(), name+stagingInfix) && exists(filepath.Join(path, stagingMark)) {
			_ = os.RemoveAll(path)
		}
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
