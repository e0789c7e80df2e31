// Package workload gives a program random numbers that do not repeat in its clones.
//
// A frozen workload cannot run a hook of its own. So the agent leaves a seed in a file, and a Source looks
// at that file around every draw.
package workload

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

// SeedFile is where the agent leaves the seed: 32 bytes, overwritten in place while the workload is frozen.
const SeedFile = "/run/clonecheck/seed"

type seed = [32]byte

// LeaveSeed writes a new seed to path. It draws from the kernel, so it must follow the kernel's rekey.
// Unique sets clones apart even where the kernel could not be reseeded.
func LeaveSeed(path string, unique []byte) error {
	var drawn seed
	rand.Read(drawn[:])
	next := sha256.Sum256(append(drawn[:], unique...))
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	// Never truncate: workloads have the file mapped. Any user may read it, since each Source adds a salt.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(next[:])
	return errors.Join(err, file.Close())
}

// Source is a math/rand/v2 source that starts a new stream in each clone. The stream is ChaCha8, keyed by
// the SHA-256 of the seed followed by the salt. It is safe for concurrent use.
//
// A value that was returned before the snapshot is in every clone, however soon before. For keys, use
// crypto/rand.
type Source struct {
	mu        sync.Mutex
	mapped    []byte
	salt      []byte
	loaded    seed
	generator *mathrand.ChaCha8
}

// NewSource follows the seed at path, normally SeedFile. The salt keeps apart the sources that share a
// seed; pass nil for a random one.
func NewSource(path string, salt []byte) (*Source, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%w (the agent creates it before it starts the workload)", err)
	}
	defer file.Close()
	if err := binary.Read(file, binary.LittleEndian, new(seed)); err != nil {
		return nil, fmt.Errorf("%s holds no whole seed: %w", path, err)
	}
	mapped, err := unix.Mmap(int(file.Fd()), 0, len(seed{}), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("mapping %s: %w", path, err)
	}
	if salt == nil {
		salt = []byte(rand.Text())
	}
	source := &Source{mapped: mapped, salt: salt}
	source.load()
	return source, nil
}

func (s *Source) load() {
	s.loaded = seed(s.mapped)
	s.generator = mathrand.NewChaCha8(sha256.Sum256(append(s.loaded[:], s.salt...)))
}

// Uint64 returns the next value.
func (s *Source) Uint64() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		// The check follows the draw, so that a snapshot in the middle of one is noticed too.
		value := s.generator.Uint64()
		if seed(s.mapped) == s.loaded {
			return value
		}
		s.load()
	}
}

// Close unmaps the seed. The source must not be used again.
func (s *Source) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return unix.Munmap(s.mapped)
}
