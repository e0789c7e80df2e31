// Package guest packs the running program as a guest's initramfs, and is that guest's first process.
package guest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/clonecheck/clonecheck/guestagent"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/internal/rootfs"
	"github.com/clonecheck/clonecheck/initramfs"
	"github.com/clonecheck/clonecheck/initramfs/filetree"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
)

// Our files lie apart from those of an image that the user brings.
const (
	initPath  = "/.clonecheck/init"
	planPath  = "/.clonecheck/plan.json"
	agentPath = "/.clonecheck/agent"
)

// cmdline keeps a guest quick and predictable. Interrupts stay on VP 0, so that the others can be idle.
const cmdline = "rdinit=" + initPath + " clonecheck.role=guest quiet panic=-1 reboot=k irqaffinity=0 " +
	"mitigations=off cryptomgr.notests no_timer_check rcupdate.rcu_expedited=1 printk.devkmsg=on audit=0 " +
	// An idle guest would wake several times a second for these, and many idle clones would slow the next restore.
	"sysctl.vm.compaction_proactiveness=0 sysctl.vm.stat_interval=120"

// plan is what the first process does once the machine is set up. With neither Init nor Agent, it becomes
// the reference agent.
type plan struct {
	// Init takes over as PID 1.
	Init string `json:",omitempty"`
	// Agent runs as a child, with Workload as its arguments.
	Agent    string   `json:",omitempty"`
	Workload []string `json:",omitempty"`
	// Root has the reference agent work under rootPath.
	Root *rootPlan `json:",omitempty"`
	// ByHand marks a guest of `vm`. Its console takes input.
	ByHand bool `json:",omitempty"`
}

// Config describes an image. The zero value is the suite's guest.
type Config struct {
	// Initramfs is the user's own image, whose /init must start an agent.
	Initramfs string
	// Agent is the user's own agent.
	Agent string
	// Root is the user's own root file system, for the reference agent. With OwnInit, Workload is its PID 1.
	Root    *rootfs.Root
	OwnInit bool
	// Workload is a command in the guest, for the agent to start.
	Workload []string
	// Hooks is a directory of hooks on the host.
	Hooks string
	// Host, if set, makes this a guest for `vm`, whose workload and hooks are programs of this host.
	Host *HostFiles
	// Foreign is set if the guest's architecture is not this host's.
	Foreign *initramfs.Foreign
}

// AgentName says in a report whose agent the image has.
func (c Config) AgentName() string {
	switch {
	case c.Agent != "":
		return c.Agent
	case c.Initramfs != "":
		return "the one in " + c.Initramfs
	}
	return "reference"
}

// Image is a guest's files but for its kernel's modules.
type Image struct {
	files *initramfs.Image
	start plan
	// root is nil unless the user has brought one.
	root *rootfs.Root
}

// Assemble checks the user's files and lists them. It writes nothing.
func Assemble(config Config) (_ *Image, err error) {
	if config.Initramfs != "" && config.Agent == "" && len(config.Workload) > 0 {
		return nil, errors.New("the /init of --initramfs starts its own workload: leave out the command, or add --agent")
	}
	hooks, err := hooksIn(config.Hooks)
	if err != nil {
		return nil, err
	}
	image := initramfs.NewFor(config.Foreign)
	start := plan{Workload: config.Workload, ByHand: config.Host != nil}
	if config.Initramfs != "" {
		if err := image.SetBase(config.Initramfs); err != nil {
			return nil, fmt.Errorf("--initramfs: %w", err)
		}
		start.Init = "/init"
	}
	if config.Agent != "" {
		if err := image.AddProgram(agentPath, config.Agent); err != nil {
			return nil, fmt.Errorf("--agent: %w", err)
		}
		start.Init, start.Agent = "", agentPath
	}
	if config.Hooks != "" {
		if err := image.AddTree(guestagent.HookDir, config.Hooks); err != nil {
			return nil, fmt.Errorf("--hooks: %w", err)
		}
	}
	if root := config.Root; root != nil {
		start.Root = &rootPlan{OwnInit: config.OwnInit, Env: root.Env, Volumes: root.Volumes, Dir: root.Dir, User: root.User}
		// The guest copies the hooks into its root. They are listed too, so that an audit searches them as it does the rest.
		if config.Hooks != "" {
			if err := root.Files.AddFolder(context.Background(), guestagent.HookDir, filetree.HostFolder{Path: config.Hooks}); err != nil {
				return nil, fmt.Errorf("--hooks: %w", err)
			}
		}
	}
	if config.Host != nil {
		if start.Workload, err = addHostFiles(image, config, hooks); err != nil {
			return nil, err
		}
	}
	return &Image{image, start, config.Root}, image.AddProgram(initPath, "/proc/self/exe")
}

// PackRoot puts the user's root into the initramfs, for a target that takes no disks. Its disk is made in dir, unless Write has made it.
func (i *Image) PackRoot(ctx context.Context, dir string) error {
	// Linux takes an initramfs only below 2 GiB.
	const mostMiB = 1900
	disk, err := i.root.Disk(ctx, dir)
	if err != nil {
		return err
	}
	if disk.Bytes>>20 > mostMiB {
		return fmt.Errorf("its %d MiB are more than the %d that a guest can hold in RAM", disk.Bytes>>20, mostMiB)
	}
	i.start.Root.Disk.Packed = true
	return i.files.AddHostFile(packedDiskPath, disk.Path)
}

// Drivers lists what the guest needs of its kernel.
func (i *Image) Drivers() []kernel.Driver {
	switch {
	case i.root == nil:
		return kernel.GuestDrivers
	case i.start.Root.Disk.Packed:
		return slices.Concat(kernel.GuestDrivers, kernel.RootDrivers, []kernel.Driver{{Option: "BLK_DEV_LOOP", Module: "loop", Purpose: "an audit's root in RAM"}})
	}
	return slices.Concat(kernel.GuestDrivers, kernel.RootDrivers, []kernel.Driver{{Option: "VIRTIO_BLK", Module: "virtio_blk", Purpose: "an audit's disks"}})
}

// LeastMemoryMiB estimates the RAM in which the guest can boot. Linux holds the archive while it unpacks it,
// into a file system that may fill only half of what is free.
func (i *Image) LeastMemoryMiB() int {
	const forLinux = 80
	size := i.files.Size()
	return forLinux + int((size.Packed+2*size.Unpacked)>>20)
}

// Write packs the image for a kernel into dir, and returns the guest and the image's digest.
func (i *Image) Write(ctx context.Context, k *kernel.Kernel, dir string) (guest harness.Guest, digest string, err error) {
	modules, err := k.Modules(i.Drivers()...)
	if err != nil {
		return guest, "", err
	}
	guest = harness.Guest{Kernel: k.ELF, BzImage: k.BzImage, Initramfs: filepath.Join(dir, "guest.cpio"), Cmdline: cmdline}
	if i.root != nil {
		disk, err := i.root.Disk(ctx, dir)
		if err != nil {
			return guest, "", err
		}
		plan := &i.start.Root.Disk
		if plan.Superblock, plan.Bytes = disk.Superblock, disk.Bytes; !plan.Packed {
			guest.RootDisk, guest.LayerBytes = disk.Path, plan.layerBytes()
		} else if _, lacking := k.Modules(kernel.Driver{Option: "RD_ZSTD"}); lacking == nil && disk.Bytes > 128<<20 {
			// The host holds a large archive twice, as a file and in the guest's RAM.
			i.files.Compress()
		}
	}
	planText, err := json.Marshal(i.start)
	if err != nil {
		return guest, "", err
	}
	// WriteFile repeats their errors.
	_, _ = i.files.AddFile(planPath, planText, 0o644), i.files.AddModules(modules)
	if digest, err = i.files.WriteFile(ctx, guest.Initramfs); err != nil {
		return guest, "", fmt.Errorf("packing the guest: %w; if the disk is at fault, point TMPDIR at a folder with free space", err)
	}
	return guest, digest, nil
}
