package kernel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"
)

// CacheDir returns the folder that kernels are kept in, and creates it: $CLONECHECK_CACHE, else
// clonecheck in the user's cache folder, else, if that is read-only, a private temporary folder.
func CacheDir() (string, error) {
	if dir := os.Getenv("CLONECHECK_CACHE"); dir != "" {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return "", fmt.Errorf("create the cache: %w; set CLONECHECK_CACHE to a writable folder", err)
		}
		return filepath.Abs(dir)
	}
	if dir := homeCache(); dir != "" && os.MkdirAll(dir, 0o755) == nil && unix.Access(dir, unix.W_OK) == nil {
		return dir, nil
	}
	dir := filepath.Join(os.TempDir(), fmt.Sprintf("clonecheck-cache-%d", os.Getuid()))
	if err := makePrivate(dir); err != nil {
		return "", fmt.Errorf("create the cache: %w; set CLONECHECK_CACHE to a writable folder", err)
	}
	return dir, nil
}

func homeCache() string {
	dir, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	return filepath.Join(dir, "clonecheck")
}

// makePrivate refuses a folder that another user could have filled with a kernel of theirs.
func makePrivate(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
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

// readableCaches lists where to look for a kernel. A read-only home may hold one all the same.
func readableCaches() []string {
	var dirs []string
	if dir := homeCache(); dir != "" && os.Getenv("CLONECHECK_CACHE") == "" {
		dirs = append(dirs, dir)
	}
	if dir, err := CacheDir(); err == nil && (len(dirs) == 0 || dirs[0] != dir) {
		dirs = append(dirs, dir)
	}
	return dirs
}

// cached returns the cache's folder of that name. If there is none, fill makes its contents in a
// staging folder, under a lock, and a rename publishes it.
func cached(ctx context.Context, name string, progress io.Writer, fill func(staging string) error) (string, error) {
	for _, cache := range readableCaches() {
		if dir := filepath.Join(cache, name); exists(dir) {
			return dir, nil
		}
	}
	cache, err := CacheDir()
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

	// The name is fixed, so what a killed process left is removed here.
	staging := dir + ".new"
	if err := errors.Join(os.RemoveAll(staging), os.Mkdir(staging, 0o755)); err != nil {
		return "", err
	}
	defer os.RemoveAll(staging)
	if err := fill(staging); err != nil {
		return "", err
	}
	return dir, os.Rename(staging, dir)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
