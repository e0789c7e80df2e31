package firecracker

import (
	"errors"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
)

// The modes that the driver or a limit names.
const (
	uffdMode = "uffd"
	diffMode = "diff"
	hugeMode = "huge-pages"
)

var ownBackend = []external.Limit{{Pattern: `snapshot/load mem_backend`, Why: external.SetByAdapter}}

var modes = []external.Mode{
	{
		Name: uffdMode, Summary: "a page server loads a clone's memory on demand, through userfaultfd",
		Capabilities: []adapter.Capability{adapter.OnDemandMemory}, PageServer: true, Limits: ownBackend,
		OnHost: func(*adapter.Description) error { return external.CheckUserfaultfd(false) },
	},
	{
		Name: diffMode, Summary: "each snapshot is a diff, merged onto the one before",
		Capabilities: []adapter.Capability{adapter.DiffSnapshots},
		Settings: external.Settings{Requests: map[string]external.Object{
			"machine-config": {"track_dirty_pages": true}, "snapshot/load": {"track_dirty_pages": true},
		}},
		OnHost: func(*adapter.Description) error { return checkHoles() },
		Apply:  func(v *external.VMM) { v.Description.DenseSnapshots, v.Streams = false, true },
		Limits: []external.Limit{{Pattern: `snapshot/create snapshot_type=`, Why: external.SetByAdapter}},
	},
	{
		Name: hugeMode, Summary: "memory in 2 MiB pages of hugetlbfs, which only a page server can restore",
		Capabilities: []adapter.Capability{adapter.OnDemandMemory}, PageServer: true, HugePages: true, Limits: ownBackend,
		Settings: external.Settings{Requests: map[string]external.Object{"machine-config": {"huge_pages": "2M"}}},
		OnHost: func(d *adapter.Description) error {
			return errors.Join(external.CheckUserfaultfd(false), fitHugePages(d, hugePagePool))
		},
	},
	{
		Name: "pci", Summary: "virtio devices on PCI, in place of MMIO",
		Settings: external.Settings{Args: []string{"--enable-pci"}},
		Drivers:  []kernel.Driver{{Option: "VIRTIO_PCI", Module: "virtio_pci", Purpose: "Firecracker's devices on PCI"}},
	},
	jailerMode,
	asyncIO,
}
