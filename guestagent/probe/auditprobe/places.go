package auditprobe

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/internal/scan"
)

// places finds the content that has no name under the root.
type places struct {
	*reader
	files  []File
	unread []string
	// seen has files, and namespaces by their files in /proc. devices has the file systems that are covered.
	seen    map[fileID]bool
	devices map[string]bool
}

// readPlaces leaves the thread in its namespaces.
func (r *reader) readPlaces(processes []Process) (files []File, unread []string) {
	p := &places{reader: r, seen: map[fileID]bool{}, devices: map[string]bool{}}
	p.mounts(1, "")
	p.isNew(thread(1).file("ns/uts"))
	for _, process := range processes {
		if of := thread(process.PID).withMemory(); of != 0 {
			p.descriptors(of, process.Name)
			p.sharedMappings(of, process.Name)
			p.mounts(of, process.Name)
			p.inNamespace(of, "uts", func() { p.addFile("/proc/sys/kernel/hostname", "host name of its namespace", process.Name) })
		}
	}
	p.inNamespace(1, "ipc", p.systemV)
	for _, process := range processes {
		p.inNamespace(thread(process.PID), "ipc", p.systemV)
	}
	return p.files, p.unread
}

func (p *places) isNew(path string) bool {
	info, err := os.Stat(path)
	if err != nil || p.seen[idOf(info)] {
		return false
	}
	p.seen[idOf(info)] = true
	return true
}

func (p *places) add(file File, holder string) {
	if file.Holder = holder; !file.isBlank() {
		p.files = append(p.files, file)
	}
}

func (p *places) addFile(path, name, holder string) {
	if info, err := os.Stat(path); err == nil {
		p.add(p.readEntry(path, name, info, false, true), holder)
	}
}

// addDeleted takes a link in /proc, and reads its file if that has no name left. A memfd never had one.
func (p *places) addDeleted(link, holder string) {
	target, _ := os.Readlink(link)
	info, err := os.Stat(link)
	if err != nil || !info.Mode().IsRegular() || !strings.HasSuffix(target, " (deleted)") || !p.isNew(link) {
		return
	}
	switch name := strings.TrimSuffix(target, " (deleted)"); {
	case strings.HasPrefix(name, "/SYSV"), name == "/[aio]":
	case name == "/dev/zero":
		p.addFile(link, "shared mapping", holder)
	case strings.HasPrefix(name, "/memfd:"):
		p.addFile(link, name[1:], holder)
	default:
		// Without an init, the probe sees the root as a folder. O_TMPFILE names a file after its inode.
		root, _ := os.Readlink(thread(1).file("root"))
		name, _, _ = strings.Cut(strings.TrimPrefix(name, strings.TrimSuffix(root, "/")), "/#")
		p.addFile(link, "deleted "+name, holder)
	}
}

func (p *places) descriptors(of thread, holder string) {
	entries, _ := os.ReadDir(of.file("fd"))
	for _, entry := range entries {
		link := of.file("fd/" + entry.Name())
		switch info, err := os.Stat(link); {
		case err != nil:
		case info.Mode()&fs.ModeNamedPipe != 0 && p.isNew(link):
			file := File{Name: "unread pipe"}
			p.search(&file, peekPipe(link))
			p.add(file, holder)
		case info.Mode()&fs.ModeSocket != 0 && p.isNew(link):
			fd, _ := strconv.Atoi(entry.Name())
			file := File{Name: "unread socket"}
			p.search(&file, peekSocket(of.leader(), fd))
			p.add(file, holder)
		default:
			// The link has the mode of the descriptor.
			if descriptor, err := entry.Info(); err == nil && descriptor.Mode()&0o200 != 0 {
				p.writable[idOf(info)] = true
			}
			p.addDeleted(link, holder)
		}
	}
}

// peekPipe copies with tee(2), which leaves the data in the pipe.
func peekPipe(link string) []byte {
	source, err := unix.Open(link, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(source)
	var ends [2]int
	size, _ := unix.IoctlGetInt(source, unix.TIOCINQ)
	if size <= 0 || unix.Pipe2(ends[:], unix.O_NONBLOCK|unix.O_CLOEXEC) != nil {
		return nil
	}
	defer unix.Close(ends[0])
	defer unix.Close(ends[1])
	_, _ = unix.FcntlInt(uintptr(ends[1]), unix.F_SETPIPE_SZ, max(size, 64<<10)) // Root may have any size.
	_, _ = unix.Tee(source, ends[1], size, unix.SPLICE_F_NONBLOCK)               // The read shows a failure.
	content := make([]byte, size)
	n, _ := unix.Read(ends[0], content)
	return content[:max(n, 0)]
}

// peekSocket returns what waits in a stream, or the next datagram. Netlink has only the kernel's news.
func peekSocket(pid, fd int) []byte {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(process)
	socket, err := unix.PidfdGetfd(process, fd, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(socket)
	domain, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_DOMAIN)
	size, _ := unix.IoctlGetInt(socket, unix.SIOCINQ)
	if size <= 0 || domain == unix.AF_NETLINK {
		return nil
	}
	content := make([]byte, size)
	n, _, _ := unix.Recvfrom(socket, content, unix.MSG_PEEK|unix.MSG_DONTWAIT)
	return content[:max(n, 0)]
}

func mapFile(of thread, m *procfs.ProcMap) string {
	return of.file(fmt.Sprintf("map_files/%x-%x", m.StartAddr, m.EndAddr))
}

func (p *places) sharedMappings(of thread, holder string) {
	for _, m := range of.mappings() {
		if m.Perms.Shared && m.Perms.Write {
			if info, err := os.Stat(mapFile(of, m)); err == nil {
				p.mapped[idOf(info)] = true
			}
		}
		if strings.HasSuffix(m.Pathname, " (deleted)") && !m.Perms.Execute {
			p.addDeleted(mapFile(of, m), holder)
		}
	}
}

// mounts walks the file systems that only this process's namespace has. Those of PID 1 are walked from the root.
func (p *places) mounts(of thread, holder string) {
	if !p.isNew(of.file("ns/mnt")) {
		return
	}
	mounts, _ := procfs.GetProcMounts(int(of))
	root := of.file("root")
	for _, mount := range mounts {
		point := root + scan.UnescapeMount(mount.MountPoint)
		p.noteMount(mount)
		covered := p.devices[mount.MajorMinorVer]
		p.devices[mount.MajorMinorVer] = true
		top, err := os.Stat(point)
		if holder == "" || covered || err != nil || isKernelView(point) {
			continue
		}
		onDevice := func(name string) (fs.FileInfo, error) {
			info, err := os.Lstat(name)
			if err != nil || idOf(info).device != idOf(top).device {
				return nil, syscall.EXDEV
			}
			return info, nil
		}
		err = walk(point, onDevice, nil, func(name string, info fs.FileInfo) error {
			if p.isWritten(info) {
				p.add(p.readEntry(name, strings.TrimPrefix(name, root), info, false, true), holder)
			}
			return nil
		})
		if err != nil {
			p.unread = append(p.unread, fmt.Sprintf("a mount of type %s in the namespace of %s", mount.FSType, holder))
		}
	}
	const bootID = "/proc/sys/kernel/random/boot_id"
	if holder != "" {
		p.addFile(root+bootID, bootID, holder)
	}
}

// inNamespace does work in a process's namespace, once for each.
func (p *places) inNamespace(of thread, kind string, work func()) {
	if !p.isNew(of.file("ns/" + kind)) {
		return
	}
	own, err := os.Open("/proc/thread-self/ns/" + kind)
	if err != nil {
		return
	}
	defer own.Close()
	theirs, err := os.Open(of.file("ns/" + kind))
	if err != nil {
		return
	}
	defer theirs.Close()
	if unix.Setns(int(theirs.Fd()), 0) != nil {
		p.unread = append(p.unread, fmt.Sprintf("the %s namespace of %s", kind, of.status().name))
		return
	}
	work()
	_ = unix.Setns(int(own.Fd()), 0) // It has just come from there.
}

// systemV reads each segment of shared memory, attached or not. A queue gives up a message only for good.
func (p *places) systemV() {
	const id, messages = 1, 4
	for _, row := range table("/proc/sysvipc/msg") {
		if len(row) > messages && row[messages] != "0" {
			p.unread = append(p.unread, "the messages in System V queue "+row[id])
		}
	}
	for _, row := range table("/proc/sysvipc/shm") {
		number, _ := strconv.Atoi(row[id])
		memory, err := unix.SysvShmAttach(number, 0, unix.SHM_RDONLY)
		if err != nil {
			p.unread = append(p.unread, "System V shared memory "+row[id])
			continue
		}
		// Its file is read, since a read of the mapping would fill the holes.
		self := thread(os.Getpid())
		for _, m := range self.mappings() {
			if strings.HasPrefix(m.Pathname, "/SYSV") {
				p.addFile(mapFile(self, m), "shared memory", "System V")
			}
		}
		_ = unix.SysvShmDetach(memory) // It is attached.
	}
}

// table returns the rows below the heading of a file in /proc.
func table(name string) (rows [][]string) {
	text, _ := os.ReadFile(name)
	_, text, _ = bytes.Cut(text, []byte("\n"))
	for line := range strings.Lines(string(text)) {
		if row := strings.Fields(line); len(row) > 1 {
			rows = append(rows, row)
		}
	}
	return rows
}

// kernelBootID reads it through a new mount of /proc, as a container that starts now would.
func (r *reader) kernelBootID() scan.Digest {
	system, err := unix.Fsopen("proc", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return 0
	}
	defer unix.Close(system)
	if unix.FsconfigCreate(system) != nil {
		return 0
	}
	mount, err := unix.Fsmount(system, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(mount)
	_, digest, _ := r.readContent(fmt.Sprintf("/proc/self/fd/%d/sys/kernel/random/boot_id", mount), true)
	return digest
}
