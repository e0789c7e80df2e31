package firecracker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/tap"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
	"github.com/clonecheck/clonecheck/initramfs"
	"github.com/clonecheck/clonecheck/internal/loop"
	"github.com/clonecheck/clonecheck/internal/sparse"
)

// jailedID is the user and group of a jailed Firecracker.
const jailedID = tap.Owner

// jailerMode makes each VM's directory the root of its jail, so that its sockets are where they always are. See
// https://github.com/firecracker-microvm/firecracker/blob/main/docs/jailer.md.
var jailerMode = external.Mode{
	Name: "jailer", Summary: "each VM runs in a chroot without privileges, under the jailer that lies beside Firecracker",
	Limits:    []external.Limit{{Pattern: `(drives|pmem)/|--(id|seccomp-filter|metadata|metrics-path) `, Why: "the adapter sets up each jail, and puts none of your files into it"}},
	Companion: jailerOf,
	OnHost:    func(*adapter.Description) error { return checkJails() },
	Apply: func(v *external.VMM) {
		attach := v.Attach
		v.Wrap, v.Streams = jail, true
		v.Attach = func(ctx context.Context, process *external.Process, settings external.Settings) (external.Driver, error) {
			free, err := attach(ctx, process, settings)
			if err != nil {
				return nil, err
			}
			return jailed{free.(driver)}, nil
		}
	},
}

// jailerOf follows the names in a release, such as firecracker-v1.16.0-x86_64 and jailer-v1.16.0-x86_64.
func jailerOf(program string) string {
	dir, name := filepath.Split(program)
	if _, rest, found := strings.Cut(name, "firecracker"); found {
		return dir + "jailer" + rest
	}
	return dir + "jailer"
}

func checkJails() error {
	if os.Geteuid() != 0 {
		return errors.New("the jailer needs root; run clonecheck with sudo, or add --lab always")
	}
	var system unix.Statfs_t
	if unix.Statfs(os.TempDir(), &system) == nil && system.Flags&(unix.ST_NODEV|unix.ST_NOEXEC) != 0 {
		return errors.New("a jail holds devices and a program; set TMPDIR to a folder that is mounted without nodev and noexec")
	}
	return nil
}

func jail(dir string, command []string) (wrapped, leftovers []string, err error) {
	// The jailer mounts the root in a new namespace, which a path through /proc would not lead into.
	if dir, err = filepath.EvalSymlinks(dir); err != nil {
		return nil, nil, err
	}
	program, err := filepath.EvalSymlinks(command[0])
	if err != nil {
		return nil, nil, err
	}
	// The root is BASE/PROGRAM/ID/root.
	const id = "vm"
	name, base := filepath.Base(program), filepath.Join(dir, external.ScratchDir, "jails")
	parent := filepath.Join(base, name, id)
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return nil, nil, err
	}
	leftovers, err = copyLibraries(program, dir)
	err = errors.Join(err, os.Symlink(dir, filepath.Join(parent, "root")), os.Chown(filepath.Join(dir, external.ScratchDir), jailedID, jailedID))
	args := slices.Clone(command[1:])
	// A jail has no /proc.
	args[slices.Index(args, standardError)] = "firecracker.log"
	owner := strconv.Itoa(jailedID)
	wrapped = []string{jailerOf(command[0]), "--id", id, "--exec-file", program, "--uid", owner, "--gid", owner, "--chroot-base-dir", base, "--"}
	return append(wrapped, args...), append(leftovers, name, name+".pid", "dev", "run"), err
}

// copyLibraries lets a build that is not static start in the jail. It returns the folders that it has made in the root.
func copyLibraries(program, root string) (folders []string, err error) {
	libraries, err := initramfs.Libraries(program)
	if err != nil {
		return nil, err
	}
	for _, library := range libraries {
		copied := filepath.Join(root, library)
		folders = append(folders, strings.Split(filepath.Join("/", library), "/")[1])
		content, err := os.ReadFile(library)
		if err == nil {
			err = errors.Join(os.MkdirAll(filepath.Dir(copied), 0o755), os.WriteFile(copied, content, 0o755))
		}
		if err != nil {
			return folders, err
		}
	}
	return folders, nil
}

// jailed moves each request's files into or out of the jail.
type jailed struct{ driver }

// admit puts a file into the jail's scratch folder, and returns its path in the jail. A link gives the file itself away.
func (j jailed) admit(file, name string, link bool) (string, error) {
	inside := filepath.Join(external.ScratchDir, name)
	outside := filepath.Join(j.process.Dir, inside)
	if !link || os.Link(file, outside) != nil {
		resolved, err := filepath.EvalSymlinks(file)
		if err == nil {
			err = sparse.CopyTree(resolved, outside)
		}
		if err != nil {
			return "", fmt.Errorf("putting a file into the jail: %w", err)
		}
	}
	return inside, os.Chown(outside, jailedID, jailedID)
}

// handOverDisks lets Firecracker open the VM's images until release is called. The writable one is linked into the jail already.
// The read-only one may be the user's own file, which must keep its owner, so the jail gets a loop device of it.
func (j jailed) handOverDisks(machine adapter.Machine) (release func(), err error) {
	if disk, found := machine.Device(adapter.Disk); found {
		if err := os.Chown(disk.Path, jailedID, jailedID); err != nil {
			return nil, err
		}
	}
	shared, found := machine.Device(adapter.ReadOnlyDisk)
	if !found {
		return func() {}, nil
	}
	device, err := loop.Attach(shared.Path, os.O_RDONLY)
	if err != nil {
		return nil, fmt.Errorf("putting the read-only disk into the jail: %w", err)
	}
	var stat unix.Stat_t
	node := filepath.Join(j.process.Dir, external.ReadOnlyDiskFile)
	if err = errors.Join(unix.Fstat(int(device.Fd()), &stat), os.Remove(node)); err == nil {
		err = errors.Join(unix.Mknod(node, unix.S_IFBLK|0o400, int(stat.Rdev)), os.Chown(node, jailedID, jailedID))
	}
	if err != nil {
		return nil, errors.Join(err, device.Close())
	}
	return func() { device.Close() }, nil
}

func (j jailed) Boot(ctx context.Context, r adapter.BootRequest) error {
	release, err := j.handOverDisks(r.Machine)
	if err != nil {
		return err
	}
	defer release()
	if r.Kernel, err = j.admit(r.Kernel, "kernel", false); err != nil {
		return err
	}
	if r.Initramfs, err = j.admit(r.Initramfs, "initramfs", false); err != nil {
		return err
	}
	return j.driver.Boot(ctx, r)
}

func (j jailed) Load(ctx context.Context, r adapter.RestoreRequest) (protocol.Generation, error) {
	for _, name := range []string{stateFile, memoryFile} {
		// It is for Firecracker to refuse a missing file.
		if _, err := j.admit(filepath.Join(r.Snapshot, name), name, true); err != nil && !errors.Is(err, os.ErrNotExist) {
			return protocol.Generation{}, err
		}
	}
	release, err := j.handOverDisks(r.Machine)
	if err != nil {
		return protocol.Generation{}, err
	}
	defer release()
	r.Snapshot = external.ScratchDir
	return j.driver.Load(ctx, r)
}

func (j jailed) Save(ctx context.Context, r adapter.SnapshotRequest) error {
	destination := r.Path
	r.Path = filepath.Join(external.ScratchDir, "saved")
	saved := filepath.Join(j.process.Dir, r.Path)
	defer os.RemoveAll(saved)
	if err := errors.Join(os.Mkdir(saved, 0o700), os.Chown(saved, jailedID, jailedID)); err != nil {
		return err
	}
	if err := j.driver.Save(ctx, r); err != nil {
		return err
	}
	for _, name := range []string{stateFile, memoryFile} {
		from, to := filepath.Join(saved, name), filepath.Join(destination, name)
		err := os.Rename(from, to)
		if errors.Is(err, unix.EXDEV) {
			err = sparse.CopyTree(from, to)
		}
		if err != nil {
			return fmt.Errorf("taking the snapshot out of the jail: %w", err)
		}
	}
	return nil
}
