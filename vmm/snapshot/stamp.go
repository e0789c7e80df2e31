package snapshot

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// stamp is what the kernel records of a file. A copy has another inode, and no write can keep the change time.
type stamp struct {
	Device, Inode uint64
	Size          int64
	Changed       unix.Timespec
	// Accessed is set only where a write through a shared mapping leaves Changed alone, as on tmpfs. Making
	// that mapping moves the access time, which this package's own readers do not.
	Accessed unix.Timespec
}

const zfsMagic = 0x2fc12fc1

// stampOf reports false if the file system could hide a change. FAT and FUSE, for example, have no true
// change time.
func stampOf(file *os.File) (stamp, bool) {
	var stat unix.Stat_t
	var disk unix.Statfs_t
	if unix.Fstat(int(file.Fd()), &stat) != nil || unix.Fstatfs(int(file.Fd()), &disk) != nil {
		return stamp{}, false
	}
	s := stamp{Device: stat.Dev, Inode: stat.Ino, Size: stat.Size, Changed: stat.Ctim}
	switch disk.Type {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC,
		unix.BCACHEFS_SUPER_MAGIC, unix.NFS_SUPER_MAGIC, zfsMagic:
		return s, true
	case unix.TMPFS_MAGIC, unix.RAMFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC:
		s.Accessed = stat.Atim
		return s, disk.Flags&unix.ST_NOATIME == 0
	}
	return stamp{}, false
}

func (s stamp) watchesAccess() bool { return s.Accessed != unix.Timespec{} }

// accessIsSpent says that another access need not move the access time: under relatime only the first one
// after a change does.
func (s stamp) accessIsSpent() bool { return s.Accessed.Nano() > s.Changed.Nano() }

// keepAccessTime stops reads and mappings of file from moving its access time. Only the owner may ask that;
// for others the stamp changes, and the file is read again.
func keepAccessTime(file *os.File) {
	_, _ = unix.FcntlInt(file.Fd(), unix.F_SETFL, unix.O_NOATIME)
}

// settle returns the stamp of a file that nobody else has open, once any change is sure to alter it.
func settle(file *os.File) (stamp, bool) {
	s, ok := stampOf(file)
	// A change time without a fraction may be from a file system that counts whole seconds.
	if !ok || s.accessIsSpent() || s.Changed.Nsec == 0 && time.Since(time.Unix(s.Changed.Unix())) < 2*time.Second {
		return stamp{}, false
	}
	// File times come from the coarse clock, so a change within the same tick would keep the stamp.
	var now, coarse unix.Timespec
	err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	for err == nil && coarse.Nano() <= now.Nano() {
		_ = unix.Nanosleep(&unix.Timespec{Nsec: int64(time.Millisecond)}, nil)
		err = unix.ClockGettime(unix.CLOCK_MONOTONIC_COARSE, &coarse)
	}
	return s, err == nil
}

// settleShared is settle for a file that others may have mapped.
func settleShared(file *os.File) (stamp, bool) {
	if s, _ := stampOf(file); s.accessIsSpent() {
		// If this is not allowed, settle reports false.
		_ = os.Chtimes(procPath(file), time.Unix(s.Changed.Unix()), time.Time{})
	}
	s, ok := settle(file)
	if !ok {
		return stamp{}, false
	}
	// Writing back makes the next write through an existing mapping fault, which sets the change time. overlayfs needs
	// that too: it grants a lease beside a writable mapping whose descriptor is closed.
	if synced := file.Sync() == nil; !synced || !s.watchesAccess() {
		return s, synced
	}
	// On tmpfs an existing mapping can write without a trace. A read lease is granted only if there is no writer.
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK)
	return s, err == nil
}
