package snapshot

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/cespare/xxhash/v2"

	"github.com/clonecheck/clonecheck/internal/sparse"
	"github.com/clonecheck/clonecheck/vmm/internal/regular"
)

// DiskFile is the name of the disk's raw image in a snapshot.
const DiskFile = "disk"

const sectorSize = 512

// ErrDiskDamaged is wrapped by the error for a disk file that does not match its checksum.
var ErrDiskDamaged = errors.New("it does not match its checksum")

// Disk describes the disk file, which is a raw image.
type Disk struct {
	Bytes int64 `json:"bytes"`
	// Checksum is the XXH64 of each sector that is not all zero, in order, each after its offset.
	Checksum string `json:"xxh64"`
}

func (s *Snapshot) openDisk(dir string) error {
	if s.State.Disk == nil {
		return nil
	}
	file, size, err := regular.Open(filepath.Join(dir, DiskFile))
	if err != nil {
		return err
	}
	if s.disk = file; size != s.State.Disk.Bytes {
		return fmt.Errorf("its disk is truncated or padded: %d bytes in place of %d", size, s.State.Disk.Bytes)
	}
	return nil
}

// CopyDisk fills an empty file with the snapshot's disk, which it must have, and verifies what it copies.
func (s *Snapshot) CopyDisk(ctx context.Context, to *os.File) error {
	found, err := CopyImage(ctx, s.disk, to)
	return s.judgeDisk(found, err)
}

// verifyDisk fails if the snapshot has a disk that does not match its checksum.
func (s *Snapshot) verifyDisk(ctx context.Context) error {
	if s.disk == nil {
		return nil
	}
	return s.judgeDisk(scanImage(ctx, s.disk, func(int64, []byte) error { return nil }))
}

func (s *Snapshot) judgeDisk(found Disk, err error) error {
	if err == nil && found != *s.State.Disk {
		return fmt.Errorf("%s is corrupt: %w", s.disk.Name(), ErrDiskDamaged)
	}
	return err
}

// WriteDisk copies the image of a paused guest.
func (d *Draft) WriteDisk(ctx context.Context, image *os.File) (err error) {
	if d.disk, err = regular.CreateUnnamed(filepath.Dir(d.dir)); err == nil {
		d.diskInfo, err = CopyImage(ctx, image, d.disk)
	}
	if err != nil {
		return fmt.Errorf("writing the disk for %s: %w", d.dir, err)
	}
	return nil
}

// CopyImage copies a raw image into an empty file. Blocks of zeros stay holes.
func CopyImage(ctx context.Context, from, to *os.File) (Disk, error) {
	disk, err := scanImage(ctx, from, func(offset int64, data []byte) error {
		_, err := to.WriteAt(data, offset)
		return err
	})
	if err != nil {
		return disk, err
	}
	return disk, to.Truncate(disk.Bytes)
}

// scanImage visits each run of sectors that are not all zero.
func scanImage(ctx context.Context, image *os.File, visit func(offset int64, data []byte) error) (Disk, error) {
	size, err := image.Seek(0, io.SeekEnd)
	if err != nil {
		return Disk{}, err
	}
	hash := xxhash.New()
	var zeros [sectorSize]byte
	var position [8]byte
	err = sparse.Walk(image, func(offset int64, data []byte) error {
		for start := 0; start < len(data); {
			next := start
			for next < len(data) {
				sector := data[next:min(next+sectorSize, len(data))]
				if bytes.Equal(sector, zeros[:]) {
					break
				}
				binary.LittleEndian.PutUint64(position[:], uint64(offset)+uint64(next))
				_, _ = hash.Write(position[:])
				_, _ = hash.Write(sector)
				next += len(sector)
			}
			if next == start {
				next += sectorSize
			} else if err := visit(offset+int64(start), data[start:next]); err != nil {
				return err
			}
			start = next
		}
		return context.Cause(ctx)
	})
	return Disk{Bytes: size, Checksum: fmt.Sprintf("%016x", hash.Sum64())}, err
}
