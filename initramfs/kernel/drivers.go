package kernel

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/internal/arch"
	"github.com/clonecheck/clonecheck/internal/decompress"
)

// Driver is something that a kernel must have.
type Driver struct {
	Option   string // the configuration option, without CONFIG_
	Module   string // its module, or "" if it is of use only when built in
	Purpose  string // what it is needed for, to complete "is needed for ..."
	Optional bool   // loaded if the kernel has it, and no error if not
	Only     string // the one architecture that needs it, if not all do
}

var bootDrivers = []Driver{
	{Option: "BLK_DEV_INITRD", Purpose: "booting from an initramfs"},
	{Option: "DEVTMPFS", Purpose: "the device nodes in /dev"},
	{Option: "SERIAL_8250_CONSOLE", Purpose: "the console"},
	{Option: "ACPI", Purpose: "finding devices", Only: arch.AMD64},
}

// GuestDrivers are what a guest under test needs.
var GuestDrivers = slices.Concat(bootDrivers, []Driver{
	{Option: "VMGENID", Module: "vmgenid", Purpose: "reseeding when the generation ID changes"},
	{Option: "VIRTIO_MMIO", Module: "virtio_mmio", Purpose: "the vsock device"},
	{Option: "VIRTIO_PCI", Module: "virtio_pci", Purpose: "a vsock device on PCI", Optional: true},
	{Option: "VIRTIO_CONSOLE", Module: "virtio_console", Purpose: "an agent on a virtio console", Optional: true},
	{Option: "VIRTIO_BLK", Module: "virtio_blk", Purpose: "a disk", Optional: true},
	{Option: "VIRTIO_NET", Module: "virtio_net", Purpose: "a NIC", Optional: true},
	{Option: "PACKET", Module: "af_packet", Purpose: "sending frames on a NIC", Optional: true},
	{Option: "INET_DIAG", Module: "inet_diag", Purpose: "ending a source's connections", Optional: true},
	{Option: "INET_DIAG", Module: "tcp_diag", Purpose: "ending a source's connections", Optional: true},
	{Option: "INET_UDP_DIAG", Module: "udp_diag", Purpose: "ending a source's connections", Optional: true},
	{Option: "VIRTIO_BALLOON", Module: "virtio_balloon", Purpose: "a balloon", Optional: true},
	{Option: "HW_RANDOM_VIRTIO", Module: "virtio-rng", Purpose: "an entropy device", Optional: true},
	{Option: "VIRTIO_VSOCKETS", Module: "vmw_vsock_virtio_transport", Purpose: "talking to the agent"},
	{Option: "X86_MSR", Module: "msr", Purpose: "reading MSRs", Only: arch.AMD64},
	{Option: "X86_CPUID", Module: "cpuid", Purpose: "reading each VP's CPUID", Only: arch.AMD64},
	{Option: "DEVMEM", Purpose: "reading the generation ID"},
	{Option: "CGROUPS", Purpose: "holding the workload"},
	{Option: "SECCOMP_FILTER", Purpose: "tracing the agent"},
	{Option: "MAGIC_SYSRQ", Purpose: "reading debug and control registers"},
})

var anyLabDrivers = slices.Concat(bootDrivers, []Driver{
	{Option: "TMPFS", Purpose: "the lab's files"},
	{Option: "UNIX", Module: "unix", Purpose: "sockets in the lab"},
	{Option: "TUN", Module: "tun", Purpose: "tap devices in the lab", Optional: true},
	{Option: "PACKET", Module: "af_packet", Purpose: "tap devices in the lab", Optional: true},
})

// LabDrivers are what a lab on QEMU needs.
var LabDrivers = slices.Concat(anyLabDrivers, []Driver{
	{Option: "VIRTIO_PCI", Module: "virtio_pci", Purpose: "the channel to the lab"},
	{Option: "VIRTIO_CONSOLE", Module: "virtio_console", Purpose: "the channel to the lab"},
	{Option: "KVM_AMD", Module: "kvm_amd", Purpose: "/dev/kvm in the lab", Only: arch.AMD64},
	{Option: "KVM", Purpose: "/dev/kvm in the lab", Only: arch.ARM64},
})

// IntelLabDrivers are what the lab's emulated Intel host needs.
var IntelLabDrivers = slices.Concat(anyLabDrivers, []Driver{
	{Option: "KVM_INTEL", Module: "kvm_intel", Purpose: "/dev/kvm in the Intel lab"},
})

// RootDrivers are what a guest needs to run the user's own root file system.
var RootDrivers = []Driver{
	{Option: "BLK_DEV_DM", Module: "dm-mod", Purpose: "the writable layer of an audit's root"},
	{Option: "DM_SNAPSHOT", Module: "dm-snapshot", Purpose: "the writable layer of an audit's root"},
	{Option: "DM_ZERO", Module: "dm-zero", Purpose: "free space in an audit's root"},
	{Option: "CRYPTO_CRC32C", Module: "crc32c_generic", Purpose: "ext4's checksums", Optional: true},
	{Option: "QFMT_V2", Module: "quota_v2", Purpose: "ext4's quotas", Optional: true},
	{Option: "EXT4_FS", Module: "ext4", Purpose: "an audit's root"},
	{Option: "FANOTIFY", Purpose: "finding the files that an audit's guest writes"},
	// Ordinary servers expect the rest, which some distributions build as modules. A guest has no modprobe.
	{Option: "OVERLAY_FS", Module: "overlay", Purpose: "container engines", Optional: true},
	{Option: "UNIX", Module: "unix", Purpose: "Unix sockets", Optional: true},
	{Option: "IPV6", Module: "ipv6", Purpose: "listening on [::]", Optional: true},
	{Option: "PACKET", Module: "af_packet", Purpose: "packet sockets", Optional: true},
}

// config returns the kernel's options without CONFIG_, or nil if they are unknown. The copy inside
// the image comes first, since it cannot belong to another kernel.
func (k *Kernel) config() map[string]string {
	if data, err := k.vmlinux(); err == nil {
		if _, packed, found := bytes.Cut(data, []byte("IKCFG_ST\x1f\x8b")); found {
			if text, err := decompress.Bytes(data[len(data)-len(packed)-2:], 16<<20); err == nil {
				return parseConfig(string(text))
			}
		}
	}
	for _, name := range []string{"config-" + k.Release, "config", ".config"} {
		if text, err := os.ReadFile(filepath.Join(k.dir(), name)); err == nil {
			// Any program may have a file called config.
			if options := parseConfig(string(text)); options["X86_64"] == "y" || options["ARM64"] == "y" {
				return options
			}
		}
	}
	return nil
}

func parseConfig(text string) map[string]string {
	options := map[string]string{}
	for line := range strings.Lines(text) {
		if setting, ok := strings.CutPrefix(strings.TrimSpace(line), "CONFIG_"); ok {
			name, value, _ := strings.Cut(setting, "=")
			options[name] = value
		}
	}
	return options
}
