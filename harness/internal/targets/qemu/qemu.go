// Package qemu puts QEMU behind the adapter protocol, through QMP. docs/other-vmms.md describes its
// configuration.
package qemu

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
)

const levelTwo = "qemu64,enforce=on,svm=off,cx16=on,lahf-lm=on,popcnt=on,pni=on,ssse3=on,sse4.1=on,sse4.2=on"

// models has the -cpu of each profile. Without "enforce", QEMU drops what the host lacks and only warns.
var models = map[string]string{
	"x86-64-v2": levelTwo,
	"x86-64-v3": levelTwo + ",avx=on,avx2=on,bmi1=on,bmi2=on,f16c=on,fma=on,abm=on,movbe=on,xsave=on",
}

// VMM is QEMU. Its backend is its accelerator, "kvm" or "tcg".
var VMM = external.VMM{
	Description: adapter.Description{
		Name: "qemu", Capabilities: []adapter.Capability{adapter.GenerationID, adapter.SourceSurvives, adapter.ConsoleInput,
			adapter.HasNIC, adapter.HasBalloon, adapter.BalloonStatistics, adapter.HasRNG},
		Transport: adapter.Serial, GenerationDevice: "acpi", Cmdline: external.SerialConsole, MaxVPs: 255,
		ClockPolicies: []adapter.ClockPolicy{{Name: "frozen", Advances: []string{}}},
	},
	Banner: "QEMU emulator version", Oldest: [2]int{6, 0}, Upgrade: "upgrade QEMU, or name a newer one with --vmm-path",
	OnHost: func(d *adapter.Description) error {
		if onARM64 {
			describeVirt(d)
		} else if d.Backend == "kvm" {
			// cont sets kvm-clock back. KVM's TSC runs on, and only a reset or a load writes it.
			d.ClockPolicies = []adapter.ClockPolicy{{Name: "frozen", Advances: []string{}, PauseAdvances: []string{"tsc"}}}
		}
		return nil
	},
	Profiles:    slices.Sorted(maps.Keys(models)),
	RulesOut:    rulesOut,
	UserDevices: `--?(device|drive|cdrom|nic|usb|usbdevice|virtfs|vga|audio) .*`,
	Modes:       modes,
	Disks:       &disks,
	Limits: []external.Limit{
		{Pattern: `--?(smp|m|kernel|initrd|append) `, Why: external.SetByCases},
		{Pattern: `--?(incoming|loadvm|daemonize|nographic) `, Why: external.SetByAdapter},
		{Pattern: `--?(drive|blockdev) .*\b((readonly|read-only|snapshot)"?[=:] ?(on|true)|locking=off|null-co)\b`},
		{Pattern: `--?(drive|blockdev|hd[a-d]|pflash) `, Why: external.NoOwnDisk},
		{Pattern: `--?(netdev|nic|net) .*\b(tap|bridge|hostfwd|listen|server)\b`, Why: external.NoNetwork},
		{Pattern: `--?object .*memory-backend-file`, Why: external.UseMode(templateMode)},
		{Pattern: `--?global migration\.mapped-ram`, Why: external.UseMode(mappedMode)},
		{Pattern: `--?global migration\.`, Why: external.NoSuchMode},
	},
	Offers:   capabilities,
	HostArgs: hostArgs,
	Args:     args,
	Attach:   attach,
	Streams:  true,
}

func rulesOut(settings external.Settings) map[adapter.Capability]string {
	if !slices.Contains(settings.Args, "-cpu") && !slices.Contains(settings.Args, "--cpu") {
		return nil
	}
	return map[adapter.Capability]string{adapter.CPUProfiles: "your -cpu takes the place of a CPU profile's"}
}

// q35 is the machine on x86-64.
var q35 = []string{
	"-machine", "q35,sata=off,smbus=off", "-device", "vmgenid,guid=auto",
	"-device", "isa-serial,index=0,chardev=console", "-device", "isa-serial,index=1,chardev=agent",
	// By default the third port has the console's interrupt line, and QEMU's ISA devices cannot share one.
	"-device", "isa-serial,index=2,irq=6,chardev=probe",
}

// args builds the same machine for a clone as for its source, which a migration stream demands.
func args(l external.Launch) []string {
	socket := func(id, path string) string { return fmt.Sprintf("socket,id=%s,path=%s,server=on,wait=off", id, path) }
	boot, accel := l.Boot, l.Backend
	if accel == "tcg" {
		// With a thread for each VP, one may run code that another has since patched, and Linux panics.
		accel += ",thread=single"
	}
	list := []string{
		"-accel", accel,
		"-smp", strconv.Itoa(boot.VPs), "-m", strconv.Itoa(boot.MemoryMiB),
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-S",
		"-chardev", socket("qmp", external.ControlSocket), "-qmp", "chardev:qmp",
		"-chardev", "stdio,id=console,signal=off",
		"-chardev", socket("agent", adapter.AgentSerialSocket),
		"-chardev", socket("probe", adapter.ProbeSerialSocket),
		// A vmlinux boots only if it has a PVH entry point.
		"-kernel", cmp.Or(boot.BzImage, boot.Kernel), "-initrd", boot.Initramfs, "-append", boot.Cmdline,
	}
	if onARM64 {
		list = append(list, virt...)
	} else {
		list = append(list, q35...)
	}
	if model := models[boot.CPUProfile]; model != "" {
		list = append(list, "-cpu", model) // The last one counts.
	}
	list = append(list, deviceArgs(l)...)
	if l.Restore != nil {
		list = append(list, "-incoming", "defer")
	}
	return list
}

// Firmware lists the files that program loads for this adapter's machine, for carrying them to another host.
func Firmware(ctx context.Context, program string) ([]string, error) {
	dirs, err := external.Query(ctx, program, "-L", "help")
	if err != nil {
		return nil, err
	}
	var files []string
	for dir := range strings.Lines(dirs) {
		for _, name := range []string{"bios-256k.bin", "kvmvapic.bin", "linuxboot_dma.bin", "pvh.bin"} {
			path := filepath.Join(strings.TrimSpace(dir), name)
			if _, err := os.Stat(path); err == nil {
				files = append(files, path)
			}
		}
	}
	return files, nil
}
