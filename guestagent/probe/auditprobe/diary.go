package auditprobe

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"maps"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// RootPath is where the probe finds the user's root file system.
const RootPath = "/.clonecheck/root"

// changeEvents are those that change a file's ctime.
const changeEvents = unix.FAN_MODIFY | unix.FAN_ATTRIB | unix.FAN_CREATE | unix.FAN_MOVED_TO

// handle is a struct file_handle. It stays valid when its folder is renamed.
type handle struct {
	kind  int32
	bytes string
}

// diary has the names that were opened or changed on one file system, from fanotify(7).
type diary struct {
	fd int
	// device is zero if nothing is watched.
	device uint64

	mu sync.Mutex
	// seen has the events of each name in each folder.
	seen map[handle]map[string]uint64
	err  error
}

func openDiary(root string) (*diary, error) {
	d := &diary{seen: map[handle]map[string]uint64{}}
	var stat unix.Stat_t
	var err error
	if err = unix.Stat(root, &stat); err == nil {
		d.fd, err = unix.FanotifyInit(unix.FAN_REPORT_DFID_NAME|unix.FAN_UNLIMITED_QUEUE|unix.FAN_NONBLOCK|unix.FAN_CLOEXEC, unix.O_RDONLY)
	}
	if err == nil {
		const events = changeEvents | unix.FAN_OPEN | unix.FAN_CLOSE_WRITE | unix.FAN_ONDIR
		err = unix.FanotifyMark(d.fd, unix.FAN_MARK_ADD|unix.FAN_MARK_FILESYSTEM, events, unix.AT_FDCWD, root)
	}
	switch {
	case errors.Is(err, unix.ENODEV):
		// fanotify refuses a file system whose UUID is zero, which is then walked.
		return d, unix.Close(d.fd)
	case err != nil:
		return nil, fmt.Errorf("watching %s with fanotify: %w", root, err)
	}
	d.device = stat.Dev
	go func() {
		// The kernel merges the events that wait.
		for ; d.drain() == nil; time.Sleep(time.Second) {
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(d.fd), Events: unix.POLLIN}}, -1) // The next read shows a failure.
		}
	}()
	return d, nil
}

func (d *diary) drain() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for buffer := make([]byte, 16<<10); d.device != 0 && d.err == nil; {
		n, err := unix.Read(d.fd, buffer)
		if errors.Is(err, unix.EAGAIN) {
			break
		}
		if d.err = os.NewSyscallError("reading fanotify", err); err == nil {
			d.err = d.record(buffer[:n], os.Getpid())
		}
	}
	return d.err
}

// record takes each struct fanotify_event_metadata, with its struct fanotify_event_info_fid, that another process than own has caused.
func (d *diary) record(events []byte, own int) error {
	const maskAt, pidAt, infoAt, sizeAt, kindAt, handleAt = 8, 20, 24, 36, 40, 44
	order := binary.NativeEndian
	for len(events) > 0 {
		// An overflow has no such record.
		if len(events) < handleAt || events[infoAt] != unix.FAN_EVENT_INFO_TYPE_DFID_NAME {
			return errors.New("fanotify has lost events")
		}
		length, nameAt := int(order.Uint32(events)), handleAt+int(order.Uint32(events[sizeAt:]))
		if nameAt > length || length > len(events) {
			return errors.New("fanotify has lost events")
		}
		if int(order.Uint32(events[pidAt:])) != own {
			folder := handle{int32(order.Uint32(events[kindAt:])), string(events[handleAt:nameAt])}
			name, _, _ := bytes.Cut(events[nameAt:length], []byte{0})
			if d.seen[folder] == nil {
				d.seen[folder] = map[string]uint64{}
			}
			d.seen[folder][string(name)] |= order.Uint64(events[maskAt:])
		}
		events = events[length:]
	}
	return nil
}

// folders returns a copy of all that has happened until now.
func (d *diary) folders() (map[handle]map[string]uint64, error) {
	err := d.drain()
	d.mu.Lock()
	defer d.mu.Unlock()
	all := map[handle]map[string]uint64{}
	for folder, names := range d.seen {
		all[folder] = maps.Clone(names)
	}
	return all, err
}

// paths returns the names that folders have now under a mount point. One that is gone, covered or outside it has none.
func paths(point string, folders iter.Seq[handle]) (map[handle]string, error) {
	mount, err := unix.Open(point, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ENOENT) {
		return nil, nil
	} else if err != nil {
		return nil, &os.PathError{Op: "open", Path: point, Err: err}
	}
	defer unix.Close(mount)
	found := map[handle]string{}
	for folder := range folders {
		fd, err := unix.OpenByHandleAt(mount, unix.NewFileHandle(folder.kind, []byte(folder.bytes)), unix.O_PATH|unix.O_CLOEXEC)
		if errors.Is(err, unix.ESTALE) {
			continue
		} else if err != nil {
			return nil, os.NewSyscallError("open_by_handle_at", err)
		}
		path, err := os.Readlink(fmt.Sprint("/proc/self/fd/", fd))
		var opened, named unix.Stat_t
		if err = errors.Join(err, unix.Fstat(fd, &opened), unix.Close(fd)); err != nil {
			return nil, err
		}
		if unix.Lstat(path, &named) == nil && named.Dev == opened.Dev && named.Ino == opened.Ino {
			found[folder] = path
		}
	}
	return found, nil
}
