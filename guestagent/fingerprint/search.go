package fingerprint

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/internal/scan"
)

// MaxSearched is the size of the largest file that is searched for private keys, and how much of a --file is searched for tokens.
const MaxSearched = 1 << 20

// search is the state of the search for private keys.
type search struct {
	*taker
	// stops has the places that a walk does not enter: each has a walk of its own, or is not local.
	stops           map[string]bool
	keys, manifests []string
	buffer          []byte
}

func (t *taker) searchKeys() {
	s := &search{taker: t, stops: maps.Clone(t.mounts), buffer: make([]byte, MaxSearched)}
	starts, first := s.starts()
	// These come first, so that a search that is narrow or cut short still knows the samples.
	for _, dir := range []string{"/var/lib/dpkg/info", "/lib/apk/db"} {
		// Without its manifest, a sample counts as the user's own key.
		_ = t.eachEntry(dir, func(name string, _ fs.FileMode) error {
			s.noteManifest(name)
			return nil
		})
	}
	for _, start := range starts {
		info, err := os.Lstat(t.root + start)
		if err = present(err); info != nil {
			err = s.walk(start, info.Mode())
		}
		if first = cmp.Or(first, err); isFatal(err) {
			first = err
			break
		}
	}
	if first != nil {
		t.fail(t.add(scan.KeyKind, "the search for private keys"), first)
	}
	slices.Sort(s.keys)
	for name := range scan.FindSamples(t, slices.Compact(slices.Sorted(slices.Values(s.manifests))), s.keys) {
		t.files[name].Sample = true
	}
}

// starts lists where to walk from, with the likeliest places first in case time runs out.
func (s *search) starts() (starts []string, first error) {
	for _, dir := range s.Search {
		resolved, err := filepath.EvalSymlinks(s.root + dir)
		if first = cmp.Or(first, err); err == nil {
			starts = append(starts, cmp.Or(strings.TrimPrefix(resolved, s.root), "/"))
		}
	}
	local := slices.DeleteFunc(slices.Sorted(maps.Keys(s.mounts)), func(point string) bool { return !s.mounts[point] })
	if len(s.Search) == 0 {
		starts = slices.DeleteFunc(slices.Concat([]string{"/etc", "/root", "/home", "/run"}, local, []string{"/usr"}), func(dir string) bool {
			isLocal, isMount := s.mounts[dir]
			return isMount && !isLocal
		})
	}
	for _, dir := range slices.Clone(starts) {
		for _, point := range local {
			if strings.HasPrefix(point, strings.TrimSuffix(dir, "/")+"/") {
				starts = append(starts, point)
			}
		}
	}
	seen := map[string]bool{}
	starts = slices.DeleteFunc(starts, func(dir string) bool {
		again := seen[dir]
		seen[dir], s.stops[dir] = true, true
		return again
	})
	return starts, first
}

func (s *search) noteManifest(name string) {
	if scan.IsManifest(name) {
		s.manifests = append(s.manifests, name)
	}
}

// walk follows no link.
func (s *search) walk(name string, mode fs.FileMode) error {
	switch {
	case mode.IsDir():
		return s.eachEntry(name, func(entry string, mode fs.FileMode) error {
			if _, stop := s.stops[entry]; stop {
				return nil
			}
			return s.walk(entry, mode)
		})
	case mode.IsRegular() && s.files[name] == nil:
		s.noteManifest(name)
		return present(s.read(name))
	}
	return nil
}

func (s *search) read(name string) error {
	file, err := s.open(name, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() > MaxSearched {
		return err
	}
	// Programs are most of a disk, and one page tells them.
	const page = 4096
	size, err := file.ReadAt(s.buffer[:min(info.Size(), page)], 0)
	if info.Size() > page && err == nil && !strings.HasPrefix(string(s.buffer[:4]), scan.ProgramMagic) {
		size, err = file.ReadAt(s.buffer[page:info.Size()], page)
		size += page
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	keys := scan.Keys(s.buffer[:size])
	if len(keys) == 0 {
		return nil
	}
	if err := s.addFile(scan.KeyKind, name, "private key", Item{Keys: s.keyDigests(keys)}); err != nil {
		return err
	}
	s.keys = append(s.keys, name)
	return nil
}
