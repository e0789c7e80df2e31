package snapshot

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/clonecheck/clonecheck/internal/cache"
)

// The memo records which checksum a memory file had under which stamp. It is one sparse file in the user's
// cache, so a snapshot may be read-only and the memo needs no pruning. Each inode has one slot, which holds
// a digest. A slot that is lost, torn or taken by another inode matches nothing, so writers need no lock.
const (
	memoName  = "clonecheck-verified-memory"
	memoSlots = 1 << 16
)

// unsaved maps a slot's offset to its digest, for a process that cannot write the memo.
var unsaved sync.Map

func memoEntry(s stamp, memory Memory) (offset int64, digest [sha256.Size]byte) {
	slot := xxhash.Sum64(fmt.Append(nil, s.Device, s.Inode)) % memoSlots
	return int64(slot) * sha256.Size, sha256.Sum256(fmt.Append(nil, s, memory))
}

// cachePath never falls back to the temporary folder, where another user could plant a digest.
func cachePath(name string) (string, error) {
	dir, err := cache.Preferred()
	return filepath.Join(dir, name), err
}

func remember(s stamp, memory Memory) {
	offset, digest := memoEntry(s, memory)
	if writeMemo(offset, digest[:]) == nil {
		unsaved.Delete(offset)
	} else {
		unsaved.Store(offset, digest)
	}
}

func recall(s stamp, memory Memory) bool {
	offset, want := memoEntry(s, memory)
	if digest, ok := unsaved.Load(offset); ok {
		return digest == want
	}
	path, err := cachePath(memoName)
	if err != nil {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	var digest [sha256.Size]byte
	_, err = file.ReadAt(digest[:], offset)
	return err == nil && digest == want
}

func writeMemo(offset int64, digest []byte) error {
	path, err := cachePath(memoName)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.WriteAt(digest, offset)
	return err
}
