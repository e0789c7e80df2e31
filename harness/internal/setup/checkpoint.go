package setup

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/internal/cache"
)

const (
	// checkpointDir, in the cache, holds the latest checkpoint under its digest.
	checkpointDir = "lab-checkpoint"
	// checkpointLife keeps a template's age within what a long run gives it.
	checkpointLife = time.Hour
)

// checkpoint is the lab of an earlier run of one case, with that case's templates.
type checkpoint struct {
	path string
	// used says that this run's lab came from it.
	used bool
}

// Reuse has the worker start from the checkpoint of an earlier run with the same inputs and key, or else leave one; see Release.
// It is only a hint.
func (s *Setup) Reuse(ctx context.Context, key string) {
	dir, err := cache.Dir()
	if s.Place.Lab == nil || err != nil {
		return
	}
	// The guest's path is another in each run, so its own digest stands for it.
	config, guest := *s.Place.Lab, s.Guest
	config.Files, guest.Initramfs = slices.DeleteFunc(slices.Clone(config.Files), func(path string) bool { return path == s.Guest.Initramfs }), s.GuestInfo.Image
	if lab, err := config.Digest(); err == nil {
		verbose := slog.Default().Enabled(ctx, slog.LevelDebug)
		inputs := fmt.Appendf(lab, "%#v", []any{key, guest, s.Target.Adapter, s.options.Target.Mode, s.options.Observer, s.options.SelfArgs, verbose})
		s.checkpoint = &checkpoint{path: filepath.Join(dir, checkpointDir, fmt.Sprintf("%x", sha256.Sum256(inputs)))}
	}
}

// attachSaved returns nil if there is no checkpoint that works.
func (s *Setup) attachSaved(ctx context.Context) (*worker.Client, worker.Hello) {
	if s.checkpoint == nil {
		return nil, worker.Hello{}
	}
	file, err := os.Open(s.checkpoint.path)
	if err != nil {
		return nil, worker.Hello{}
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || time.Since(info.ModTime()).Abs() > checkpointLife {
		return nil, worker.Hello{}
	}
	place, config := s.Place, *s.Place.Lab
	place.Lab, config.Checkpoint = &config, file
	client, hello, err := s.attachAt(ctx, place)
	if s.checkpoint.used = err == nil; err != nil {
		slog.Debug("the lab's checkpoint does not load", "error", err)
		return nil, worker.Hello{}
	}
	fmt.Fprintf(s.options.Progress, "Reusing the lab and the templates of the same run %v ago; --fresh boots them again.\n", time.Since(info.ModTime()).Round(time.Second))
	return client, hello
}

// Reused says whether the worker's lab came from a checkpoint.
func (s *Setup) Reused() bool { return s.checkpoint != nil && s.checkpoint.used }

// Release stops a worker whose last case ran to its end. After Reuse, it replaces the checkpoint by that worker's lab.
func (s *Setup) Release(ctx context.Context, client *worker.Client) {
	defer client.Stop()
	if s.checkpoint == nil || s.checkpoint.used {
		return
	}
	dir, name := filepath.Split(s.checkpoint.path)
	earlier, _ := os.ReadDir(dir)
	for _, entry := range earlier {
		if digest, _, _ := strings.Cut(entry.Name(), "."); len(digest) == len(name) {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
	partial := fmt.Sprint(s.checkpoint.path, ".", os.Getpid())
	defer os.Remove(partial)
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		err = client.Save(ctx, partial)
	}
	if err == nil {
		err = os.Rename(partial, s.checkpoint.path)
	}
	slog.Debug("saved the lab", "error", err)
}
