package vmm

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/contract"
	"github.com/clonecheck/clonecheck/vmm/internal/board"
	"github.com/clonecheck/clonecheck/vmm/internal/guestmem"
	"github.com/clonecheck/clonecheck/vmm/snapshot"
)

// Model is a set of devices.
type Model string

// The models.
const (
	// ModelACPI has ACPI, its generation ID device and virtio-vsock.
	ModelACPI Model = "acpi"
	// ModelPorts has neither ACPI nor vsock. The ID is at I/O ports 0x610-0x61f, and the agent on COM2.
	ModelPorts Model = "ports"
)

// BootConfig describes a new guest.
type BootConfig struct {
	Options
	// Kernel is the path of a vmlinux or a bzImage.
	Kernel    string
	Initramfs string
	Cmdline   string
	MemoryMiB int
	// VPs is the capacity. With maxcpus= in Cmdline, Linux starts fewer.
	VPs int
	// CPUProfile, if set, narrows the guest's CPU so that its snapshots restore on other models.
	CPUProfile string
	// DiskImage, if set, is a raw image that is only read. The guest's disk is a copy of it; see Disk.Path.
	DiskImage string
	// Model defaults to ModelACPI.
	Model Model
}

// Boot starts a guest and returns as soon as its VPs run.
func Boot(ctx context.Context, hypervisor backend.Backend, config BootConfig) (*Machine, error) {
	config.ClockPolicy = cmp.Or(config.ClockPolicy, contract.Frozen)
	m := newMachine(config.Options)
	m.model = board.Model(cmp.Or(config.Model, ModelACPI))
	ctx, end := m.begin(ctx)
	defer end()
	failure := m.runSteps(ctx,
		step{PhaseValidate, func(context.Context) error { return m.validateBoot(hypervisor, config) }},
		step{PhaseDraw, func(ctx context.Context) error { return m.drawGeneration(ctx, protocol.Generation{}) }},
		step{PhaseCreate, func(ctx context.Context) (err error) {
			if err := m.attachBootDisk(ctx, config.DiskImage); err != nil {
				return err
			}
			if m.memory, err = guestmem.New(uint64(config.MemoryMiB) << 20); err != nil {
				return err
			}
			return m.build(hypervisor, config.VPs)
		}},
		step{PhaseLoad, func(context.Context) error { return m.loadLinux(config) }},
		step{PhaseClocks, m.setClocks},
		step{PhaseStart, m.startVPs},
	)
	if failure != nil {
		return nil, m.abandon(failure)
	}
	return m, nil
}

// MaxVPs returns the largest capacity that a VM can have on a host.
func MaxVPs(host contract.Host) int { return min(host.MaxVPs, board.MaxVPs) }

func (m *Machine) validateBoot(hypervisor backend.Backend, config BootConfig) error {
	if err := config.ClockPolicy.Validate(); err != nil {
		return because(CauseRequest, err)
	}
	if limit := snapshot.MaxMemoryBytes >> 20; config.MemoryMiB < 1 || config.MemoryMiB > limit {
		return because(CauseRequest, fmt.Errorf("%d MiB of memory is outside the range 1 to %d", config.MemoryMiB, limit))
	}
	host, err := hypervisor.Host()
	if err != nil {
		return fmt.Errorf("probing the host: %w", err)
	}
	if config.VPs < 1 || config.VPs > MaxVPs(host) {
		return because(CauseTopology, fmt.Errorf("%d VPs is outside this host's range, 1 to %d", config.VPs, MaxVPs(host)))
	}
	m.cpu = host.CPU
	if config.CPUProfile != "" {
		m.cpu, err = host.CPU.WithProfile(config.CPUProfile)
	}
	return because(CauseCPU, err)
}

func (m *Machine) loadLinux(config BootConfig) error {
	enter, err := m.board.LoadLinux(board.Linux{Kernel: config.Kernel, Initramfs: config.Initramfs, Cmdline: config.Cmdline})
	if err != nil {
		return because(CauseRequest, err)
	}
	m.board.WriteGeneration(m.generation)
	m.boundary = &boundary{host: time.Now()}
	state, err := m.vps[0].Save()
	if err != nil {
		return onVP(0, "reading its reset state", err)
	}
	enter(&state.Portable)
	return onVP(0, "loading its boot state", m.vps[0].Load(state))
}
