package auditprobe

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/internal/scan"
)

// changes tells the files that the guest has written from those of its image. On the root's disk the diary says so, since a walk
// of a large image would take minutes. Every other file system is walked, and judged by its files' ctimes.
type changes struct {
	// booting ends before the workload starts.
	booting span
	// disk is the device that the diary watches, or zero. events has what happened to its files.
	disk   uint64
	events map[fileID]uint64
	// touched has the names of those files, and mounts the other file systems.
	touched, mounts []string
	// inRAM has the devices that hold nothing of the image.
	inRAM map[uint64]bool
}

// span is a stretch of wall-clock time.
type span struct{ from, to time.Time }

func (s span) has(t time.Time) bool { return !t.Before(s.from) && t.Before(s.to) }

func (r *reader) isWritten(info fs.FileInfo) bool {
	id, changed := idOf(info), time.Unix(info.Sys().(*syscall.Stat_t).Ctim.Unix())
	switch recent := !changed.Before(r.booting.to); {
	case r.mapped[id]:
		return true
	case id.device == r.disk:
		// Writes through a mapping or AIO give no event.
		return r.events[id]&changeEvents != 0 || recent && (r.events[id]&unix.FAN_CLOSE_WRITE != 0 || r.writable[id])
	case r.inRAM[id.device]:
		// The guest may have set its clock back.
		return !r.booting.has(changed)
	default:
		return recent
	}
}

func (c *changes) isOpened(info fs.FileInfo) bool {
	if id := idOf(info); id.device == c.disk {
		return c.events[id] != 0
	}
	read := time.Unix(info.Sys().(*syscall.Stat_t).Atim.Unix())
	return read.After(c.booting.to) && !read.Equal(info.ModTime())
}

func (c *changes) noteMount(mount *procfs.MountInfo) {
	var major, minor uint32
	_, _ = fmt.Sscanf(mount.MajorMinorVer, "%d:%d", &major, &minor) // The kernel has written it.
	c.inRAM[unix.Mkdev(major, minor)] = slices.Contains([]string{"tmpfs", "devtmpfs", "ramfs"}, mount.FSType)
}

// locate gives names to the diary's entries, through each of the mounts of PID 1. The thread must be in its root.
func (c *changes) locate(d *diary, mounts []*procfs.MountInfo) error {
	folders, err := d.folders()
	if err != nil {
		return err
	}
	for _, mount := range mounts {
		point := scan.UnescapeMount(mount.MountPoint)
		c.noteMount(mount)
		if isInKernelView(point) {
			continue
		}
		// Another mount may cover this one.
		switch info, _ := os.Lstat(point); {
		case info == nil:
		case idOf(info).device != c.disk:
			c.mounts = append(c.mounts, point)
		default:
			// It may be a single file.
			c.touched = append(c.touched, point)
			found, err := paths(point, maps.Keys(folders))
			if err != nil {
				return err
			}
			for handle, folder := range found {
				c.addFolder(folder, folders[handle])
			}
		}
	}
	slices.Sort(c.touched)
	return nil
}

// isInKernelView also knows what is mounted in one, such as tracefs. It goes from the top, since statfs(2) would start an automount.
func isInKernelView(name string) bool {
	return name != "/" && (isInKernelView(filepath.Dir(name)) || isKernelView(name))
}

func (c *changes) addFolder(folder string, names map[string]uint64) {
	for name, events := range names {
		path := folder
		if name != "." {
			path = strings.TrimSuffix(folder, "/") + "/" + name
		}
		if info, err := os.Lstat(path); err == nil && idOf(info).device == c.disk {
			c.events[idOf(info)] |= events
			c.touched = append(c.touched, path)
		}
	}
}

// eachCandidate visits, perhaps more than once, all that may have been written.
func (c *changes) eachCandidate(visit func(string, fs.FileInfo) error) error {
	for _, name := range c.touched {
		// It may have just been removed.
		if info, _ := os.Lstat(name); info != nil {
			if err := visit(name, info); err != nil {
				return err
			}
		}
	}
	offDisk := func(name string) (fs.FileInfo, error) {
		info, err := os.Lstat(name)
		if err != nil || idOf(info).device == c.disk {
			return nil, errors.Join(err, syscall.EXDEV)
		}
		return info, nil
	}
	for _, point := range c.mounts {
		if err := walk(point, offDisk, nil, visit); err != nil {
			return err
		}
	}
	return nil
}
