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
	files   *initramfs.Image
	hasRoot bool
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
	image := initramfs.New()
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
		if config.Root != nil {
			err = config.Root.Files.AddFolder(context.Background(), guestagent.HookDir, filetree.HostFolder{Path: config.Hooks})
		} else {
			err = image.AddTree(guestagent.HookDir, config.Hooks)
		}
		if err != nil {
			return nil, fmt.Errorf("--hooks: %w", err)
		}
	}
	if root := config.Root; root != nil {
		if start.Root, err = furnish(root, config.OwnInit); err != nil {
			return nil, err
		}
		if err := image.Graft(rootPath, root.Files); err != nil {
			return nil, err
		}
	}
	if config.Host != nil {
		if start.Workload, err = addHostFiles(image, config, hooks); err != nil {
			return nil, err
		}
	}
	planText, err := json.Marshal(start)
	if err != nil {
		return nil, err
	}
	return &Image{image, config.Root != nil}, errors.Join(image.AddFile(planPath, planText, 0o644), image.AddProgram(initPath, "/proc/self/exe"))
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
	drivers := kernel.GuestDrivers
	if i.hasRoot {
		drivers = slices.Concat(drivers, kernel.ServerDrivers)
	}
	modules, err := k.Modules(drivers...)
	if err != nil {
		return guest, "", err
	}
	_ = i.files.AddModules(modules) // WriteFile repeats its error.
	// The host holds a large root's archive twice, as a file and in the guest's RAM.
	const large = 128 << 20
	if i.hasRoot && i.files.Size().Packed > large {
		if _, lacking := k.Modules(kernel.Driver{Option: "RD_ZSTD"}); lacking == nil {
			i.files.Compress()
		}
	}
	guest = harness.Guest{Kernel: k.ELF, BzImage: k.BzImage, Initramfs: filepath.Join(dir, "guest.cpio"), Cmdline: cmdline}
	if digest, err = i.files.WriteFile(ctx, guest.Initramfs); err != nil {
		return guest, "", fmt.Errorf("packing the guest: %w; if the disk is at fault, point TMPDIR at a folder with free space", err)
	}
	return guest, digest, nil
}
