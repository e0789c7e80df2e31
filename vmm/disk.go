package vmm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/vmm/internal/device/blk"
	"github.com/clonecheck/clonecheck/vmm/internal/regular"
	"github.com/clonecheck/clonecheck/vmm/snapshot"
)

// Disk varies a machine's virtio-blk disk. A clone has one if its snapshot does, and always works on a copy.
type Disk struct {
	// Path is the raw image that the machine writes, which it locks. For a clone, or a guest with BootConfig.DiskImage,
	// it is a new file for the copy, and empty means one without a name in the temporary folder.
	Path string
	// Rate is the most requests that the disk serves in a second. Zero means no limit.
	Rate int
	// Wrap stands between the device and its image.
	Wrap func(Image) Image
}

// Image is a disk's content.
type Image interface {
	io.ReaderAt
	io.WriterAt
	Sync() error
}

// disk is the host's end of a machine's disk. Its file is nil if there is none.
type disk struct {
	file  *os.File
	bytes int64
	// created is the file's path, if the machine made it.
	created string
}

// attachBootDisk copies the image, if there is one, or else opens the options' own file.
func (m *Machine) attachBootDisk(ctx context.Context, image string) (err error) {
	switch path := m.options.Disk.Path; {
	case image != "":
		from, _, err := regular.Open(image)
		if err != nil {
			return because(CauseRequest, fmt.Errorf("disk: %w", err))
		}
		defer from.Close()
		// A copy of an image that a machine is writing would be torn.
		if err := lock(from, unix.LOCK_SH); err != nil {
			return err
		}
		return m.fillDisk(ctx, func(ctx context.Context, to *os.File) error {
			_, err := snapshot.CopyImage(ctx, from, to)
			return err
		})
	case path != "":
		if m.disk.file, err = os.OpenFile(path, os.O_RDWR|unix.O_NONBLOCK, 0); err != nil {
			return because(CauseRequest, fmt.Errorf("disk: %w", err))
		}
		return m.disk.claim()
	}
	return nil
}

func (r *restore) attachDisk(ctx context.Context) error {
	if r.saved.State.Disk != nil {
		return r.fillDisk(ctx, r.saved.CopyDisk)
	}
	if r.options.Disk.Path != "" {
		return because(CauseRequest, errors.New("the clone was given a disk, and the snapshot has none"))
	}
	return nil
}

// fillDisk gives the machine a new file, which no other machine has.
func (m *Machine) fillDisk(ctx context.Context, fill func(context.Context, *os.File) error) (err error) {
	d := &m.disk
	if path := m.options.Disk.Path; path == "" {
		d.file, err = regular.CreateUnnamed(os.TempDir())
	} else if d.file, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		d.created = path
	}
	if err == nil {
		err = fill(ctx, d.file)
	}
	switch {
	case errors.Is(err, snapshot.ErrDiskDamaged):
		return because(CauseSnapshot, err)
	case err != nil:
		return unlessEnded(ctx, CauseStorage, fmt.Errorf("making the machine's own disk: %w", err))
	}
	return d.claim()
}

// claim checks the file, and keeps other machines from it.
func (d *disk) claim() error {
	info, err := d.file.Stat()
	if err != nil {
		return because(CauseStorage, err)
	}
	if d.bytes = info.Size(); !info.Mode().IsRegular() || d.bytes == 0 || d.bytes%blk.SectorSize != 0 {
		return because(CauseRequest, fmt.Errorf("a disk must be a regular file of whole %d-byte sectors, and this has %d bytes", blk.SectorSize, d.bytes))
	}
	return lock(d.file, unix.LOCK_EX)
}

func lock(file *os.File, how int) error {
	switch err := unix.Flock(int(file.Fd()), how|unix.LOCK_NB); {
	case errors.Is(err, unix.EWOULDBLOCK):
		return because(CauseRequest, fmt.Errorf("the disk %s is in use by another machine", file.Name()))
	case err != nil:
		return because(CauseStorage, fmt.Errorf("locking the disk %s: %w", file.Name(), err))
	}
	return nil
}

func (d *disk) device(options Disk) blk.Config {
	if d.file == nil {
		return blk.Config{}
	}
	var image Image = d.file
	if options.Wrap != nil {
		image = options.Wrap(image)
	}
	return blk.Config{Image: image, Sectors: uint64(d.bytes / blk.SectorSize), Rate: options.Rate}
}

// openReadOnly returns no device for an empty path. Bytes past the last whole sector are left out.
func (d *disk) openReadOnly(path string) (device blk.Config, err error) {
	if path == "" {
		return device, nil
	}
	if d.file, err = os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0); err != nil {
		return device, err
	}
	// fstat gives no size for a block device.
	d.bytes, err = d.file.Seek(0, io.SeekEnd)
	device = d.device(Disk{})
	device.ReadOnly = true
	return device, err
}

// capture copies the disk of a quiesced machine.
func (d *disk) capture(ctx context.Context, draft *snapshot.Draft) error {
	if d.file == nil {
		return nil
	}
	return unlessEnded(ctx, CauseStorage, draft.WriteDisk(ctx, d.file))
}

func (d *disk) close() error {
	if d.file == nil {
		return nil
	}
	return d.file.Close()
}

// discard removes the file that was made for a machine which never came to life.
func (d *disk) discard() error {
	if d.created == "" {
		return nil
	}
	return os.Remove(d.created)
}
