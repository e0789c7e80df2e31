// Package guest packs the running program as a guest's initramfs, and is that guest's first process.
package guest

import (
	"encoding/json"
	"fmt"
	"path/filepath"

	"github.com/clonecheck/clonecheck/guestagent"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/initramfs"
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
	// EnterRoot has the reference agent work under rootPath.
	EnterRoot bool `json:",omitempty"`
}

// Config describes an image. Only Kernel is required.
type Config struct {
	Kernel *kernel.Kernel
	// Initramfs is the user's own image, whose /init must start an agent.
	Initramfs string
	// Agent is the user's own agent.
	Agent string
	// Root is the user's own root file system, as a folder or a tar file, for the reference agent.
	Root string
	// Workload is a command in the guest, for the agent to start.
	Workload []string
	// Hooks is a directory of hooks on the host.
	Hooks string
	// Add, if set, puts more files in the image.
	Add func(*initramfs.Image) error
}

// Build writes the image into dir, and returns the guest and the image's digest.
func Build(config Config, dir string) (guest harness.Guest, digest string, err error) {
	modules, err := config.Kernel.Modules(kernel.GuestDrivers...)
	if err != nil {
		return guest, "", err
	}
	image := initramfs.New()
	start := plan{Workload: config.Workload}
	if config.Initramfs != "" {
		if err := image.SetBase(config.Initramfs); err != nil {
			return guest, "", fmt.Errorf("--initramfs: %w", err)
		}
		start.Init = "/init"
	}
	if config.Agent != "" {
		if err := image.AddProgram(agentPath, config.Agent); err != nil {
			return guest, "", fmt.Errorf("--agent: %w", err)
		}
		start.Init, start.Agent = "", agentPath
	}
	hookDir := guestagent.HookDir
	if config.Root != "" {
		if err := addRoot(image, config.Root); err != nil {
			return guest, "", fmt.Errorf("--rootfs: %w", err)
		}
		start.EnterRoot, hookDir = true, rootPath+hookDir
	}
	if config.Hooks != "" {
		if err := image.AddTree(hookDir, config.Hooks); err != nil {
			return guest, "", fmt.Errorf("--hooks: %w", err)
		}
	}
	if config.Add != nil {
		if err := config.Add(image); err != nil {
			return guest, "", err
		}
	}
	planText, err := json.Marshal(start)
	if err != nil {
		return guest, "", err
	}
	// WriteFile repeats the first error of these.
	_ = image.AddFile(planPath, planText, 0o644)
	_ = image.AddProgram(initPath, "/proc/self/exe")
	_ = image.AddModules(modules)
	guest = harness.Guest{
		Kernel: config.Kernel.ELF, BzImage: config.Kernel.BzImage, Initramfs: filepath.Join(dir, "guest.cpio"), Cmdline: cmdline,
	}
	if digest, err = image.WriteFile(guest.Initramfs); err != nil {
		return guest, "", fmt.Errorf("packing the guest: %w; if the disk is at fault, point TMPDIR at a folder with free space", err)
	}
	return guest, digest, nil
}
