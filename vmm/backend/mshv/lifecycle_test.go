package mshv

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/mshv/internal/model"
	"github.com/clonecheck/clonecheck/vmm/contract"
	"github.com/clonecheck/clonecheck/vmm/snapshot"
)

var policies = []contract.ClockPolicy{contract.Frozen, contract.Advance}

// tinyKernel writes an ELF that unmasks every pin of the IOAPIC, prints a byte, and then counts for ever
// without an exit. So a restore sends a real interrupt, and the calls of an operation are always the same.
func tinyKernel(t *testing.T) string {
	const entry, headers, ioapic = 0x100000, 64 + 56, 0xfec00000
	var code []byte
	move := func(r backend.Register, value uint32) { code = le.AppendUint32(append(code, 0xb8+byte(r)), value) }
	store := func(address, value uint32) {
		move(backend.RBX, address)
		move(backend.RCX, value)
		code = append(code, opStore...)
	}
	store(apicAddress+0xf0, 0x1ff)
	for pin := range uint32(24) {
		store(ioapic, 0x10+2*pin)
		store(ioapic+0x10, testVector+pin)
	}
	move(backend.RDX, 0x3f8)
	code = append(code, "\xee\x49\xff\xc7\xeb\xfb"...) // out dx, al; inc r15; jmp to the inc

	size := uint64(len(code))
	image := encode(nil,
		elf.Header64{
			Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Type: uint16(elf.ET_EXEC), Machine: uint16(elf.EM_X86_64),
			Version: 1, Entry: entry, Phoff: 64, Ehsize: 64, Phentsize: 56, Phnum: 1,
		},
		elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: 7, Off: headers, Vaddr: 0xffffffff80000000 + entry, Paddr: entry, Filesz: size, Memsz: size},
		code)
	path := filepath.Join(t.TempDir(), "vmlinux")
	require.NoError(t, os.WriteFile(path, image, 0o600))
	return path
}

// bench runs the real lifecycle on a model.
type bench struct {
	*testing.T
	driver     *model.Driver
	hypervisor backend.Backend
	policy     contract.ClockPolicy
	kernel     string
}

func newBench(t *testing.T, driver *model.Driver, policy contract.ClockPolicy) *bench {
	return &bench{T: t, driver: driver, hypervisor: openOn(t, driver), policy: policy, kernel: tinyKernel(t)}
}

func (b *bench) tryBoot() (*vmm.Machine, error) {
	return vmm.Boot(b.Context(), b.hypervisor, vmm.BootConfig{
		Options: vmm.Options{ClockPolicy: b.policy}, Kernel: b.kernel, MemoryMiB: 4, VPs: 2,
	})
}

func (b *bench) boot() *vmm.Machine {
	m, err := b.tryBoot()
	require.NoError(b, err)
	b.Cleanup(func() { assert.NoError(b, m.Close()) })
	b.requireProgress(m, 400) // That is past its last exit.
	return m
}

// requireProgress also waits for both VPs to be inside the hypervisor. A thread that has yet to get there
// would make a call of its own during the next operation.
func (b *bench) requireProgress(m *vmm.Machine, instructions uint64) {
	b.Helper()
	goal, deadline := b.driver.Executed()+instructions, time.Now().Add(time.Minute)
	for b.driver.Executed() < goal || b.driver.Running() < 2 {
		require.NoError(b, m.Err())
		require.True(b, time.Now().Before(deadline), "the guest does not run")
		time.Sleep(100 * time.Microsecond)
	}
}

func (b *bench) newDir() string { return filepath.Join(b.TempDir(), "snapshot") }

// capture leaves the machine paused.
func (b *bench) capture(m *vmm.Machine) (string, snapshot.State) {
	dir := b.newDir()
	require.NoError(b, m.Snapshot(b.Context(), dir, vmm.SnapshotOptions{SkipPrepare: true, StayPaused: true}))
	saved, err := snapshot.Open(dir)
	require.NoError(b, err)
	defer saved.Close()
	return dir, saved.State
}

func (b *bench) template() string {
	m := b.boot()
	dir, _ := b.capture(m)
	require.NoError(b, m.Close())
	return dir
}

func (b *bench) tryRestore(dir string) (*vmm.Machine, error) {
	m, _, err := vmm.Restore(b.Context(), b.hypervisor, dir, vmm.RestoreConfig{SkipRepair: true})
	return m, err
}

func TestClonesCarryOnByTheClockPolicy(t *testing.T) {
	const pause = 100 * time.Millisecond
	for _, policy := range policies {
		t.Run(string(policy), func(t *testing.T) {
			b := newBench(t, strictModel(t), policy)
			began := time.Now()
			dir, before := b.capture(b.boot())
			time.Sleep(pause)
			restored := time.Now()
			clone, err := b.tryRestore(dir)
			require.NoError(t, err)
			defer clone.Close()
			b.requireProgress(clone, 10)
			_, after := b.capture(clone)

			least, most := time.Duration(0), time.Since(restored)
			if policy == contract.Advance {
				least, most = pause, time.Since(began)
			}
			from, to := before.Clock.Guest, after.Clock.Guest
			require.NoError(t, within("the reference time", to.Reference-from.Reference, least, most))
			require.NoError(t, within("the TSC", ticksToDuration(int64(to.TSC-from.TSC), after.CPU.TSCKilohertz), least, most))

			source, copied := before.VPs[0].State.Portable, after.VPs[0].State.Portable
			assert.Greater(t, copied.General.Registers[backend.R15], source.General.Registers[backend.R15])
			const requested = apicRequested + testVector/32
			assert.Zero(t, source.APIC[requested])
			assert.NotZero(t, copied.APIC[requested], "the interrupt that announces the new generation")
		})
	}
}

// site is one ioctl of an operation: the nth of its kind on a descriptor.
type site struct {
	model.Call
	nth int
}

// watch calls choose for every ioctl but MSHV_RUN_VP, which follows the start and has its own test.
func watch(driver *model.Driver, choose func(site) model.Fault, during func()) {
	seen := map[model.Call]int{}
	driver.Inject(func(call model.Call) model.Fault {
		if call.Name == "RUN_VP" {
			return model.NoFault
		}
		seen[call]++
		return choose(site{call, seen[call]})
	})
	defer driver.Inject(nil)
	during()
}

// operation is swept. attempt is given a function that it calls around the part to be faulted, and checks
// what that left behind.
type operation func(faulted func(func() error) error)

// sweep learns the operation's ioctls from a clean run, and then fails each in every way that it can fail.
func sweep(t *testing.T, driver *model.Driver, mustCover string, attempt operation) {
	var sites []site
	attempt(func(run func() error) (err error) {
		watch(driver, func(s site) model.Fault { sites = append(sites, s); return model.NoFault }, func() { err = run() })
		require.NoError(t, err)
		return nil
	})
	require.True(t, slices.ContainsFunc(sites, func(s site) bool { return s.Name == mustCover }), "no %s in %v", mustCover, sites)

	var count int
	for _, target := range sites {
		faults := []model.Fault{model.DriverError}
		if target.Hypercall {
			faults = append(faults, model.HypervisorError)
		}
		if target.Reps > 0 {
			faults = append(faults, model.ShortCount)
		}
		for _, fault := range faults {
			count++
			attempt(func(run func() error) (err error) {
				watch(driver, func(s site) model.Fault {
					if s == target {
						return fault
					}
					return model.NoFault
				}, func() { err = run() })
				require.Error(t, err, "fault %d in %+v went unnoticed", fault, target)
				return fmt.Errorf("fault %d in %+v: %w", fault, target, err)
			})
		}
	}
	t.Logf("%d faults in %d ioctls", count, len(sites))
}

func (b *bench) requireTyped(err error) vmm.Error {
	b.Helper()
	var failure *vmm.Error
	require.ErrorAs(b, err, &failure)
	require.Equal(b, vmm.CauseBackend, failure.Cause, err)
	require.NotEmpty(b, failure.Phase, err)
	require.NoError(b, failure.Undo, "undoing %v", err)
	return *failure
}

// creating checks an operation that makes a machine: if it fails, nothing ran and nothing is left.
func (b *bench) creating(create func() (*vmm.Machine, error), refused bool) operation {
	return func(faulted func(func() error) error) {
		var m *vmm.Machine
		open, executed := b.driver.Descriptors(), b.driver.Executed()
		if err := faulted(func() (err error) { m, err = create(); return err }); err != nil {
			require.Equal(b, refused, b.requireTyped(err).Refused, err)
			require.Nil(b, m)
			require.Equal(b, executed, b.driver.Executed(), "a VP ran after %v", err)
			require.Equal(b, open, b.driver.Descriptors(), err)
			m, err = create()
			require.NoError(b, err)
		}
		b.requireProgress(m, 1)
		require.NoError(b, m.Close())
	}
}

// carryingOn checks an operation on a running machine: if it fails, the machine still runs.
func (b *bench) carryingOn(m *vmm.Machine, do func(dir string) error) operation {
	return func(faulted func(func() error) error) {
		dir := b.newDir()
		if err := faulted(func() error { return do(dir) }); err != nil {
			b.requireTyped(err)
			require.False(b, m.Paused(), err)
			require.NoDirExists(b, dir)
			b.requireProgress(m, 1)
			require.NoError(b, do(dir))
		}
		require.NoError(b, m.Resume(b.Context()))
		b.requireProgress(m, 1)
	}
}

func (b *bench) resuming(m *vmm.Machine) operation {
	return func(faulted func(func() error) error) {
		require.NoError(b, m.Pause(b.Context()))
		executed := b.driver.Executed()
		if err := faulted(func() error { return m.Resume(b.Context()) }); err != nil {
			b.requireTyped(err)
			require.True(b, m.Paused(), err)
			require.Zero(b, b.driver.Running(), err)
			require.Equal(b, executed, b.driver.Executed(), "a VP ran after %v", err)
			require.NoError(b, m.Resume(b.Context()))
		}
		b.requireProgress(m, 1)
	}
}

// TestFaultSweep fails each ioctl of a boot, snapshot, restore, pause and resume in turn, under both clock policies. The
// error must be typed, nothing may be half started or left open, and a retry must work.
func TestFaultSweep(t *testing.T) {
	for _, policy := range policies {
		run := func(name, mustCover string, prepare func(*bench) operation) {
			t.Run(string(policy)+"/"+name, func(t *testing.T) {
				b := newBench(t, strictModel(t), policy)
				sweep(t, b.driver, mustCover, prepare(b))
			})
		}
		run("Boot", "SET_GUEST_MEMORY", func(b *bench) operation {
			// A guest that exits would make calls of its own as soon as it starts.
			image, err := os.ReadFile(b.kernel)
			require.NoError(b, err)
			copy(image[64+56:], opSpin)
			require.NoError(b, os.WriteFile(b.kernel, image, 0o600))
			return b.creating(b.tryBoot, false)
		})
		run("Restore", "ASSERT_VIRTUAL_INTERRUPT", func(b *bench) operation {
			dir := b.template()
			return b.creating(func() (*vmm.Machine, error) { return b.tryRestore(dir) }, true)
		})
		run("Snapshot", "GET_VP_STATE", func(b *bench) operation {
			m := b.boot()
			return b.carryingOn(m, func(dir string) error { return m.Snapshot(b.Context(), dir, vmm.SnapshotOptions{SkipPrepare: true}) })
		})
		run("Pause", "GET_PARTITION_PROPERTY", func(b *bench) operation {
			m := b.boot()
			return b.carryingOn(m, func(string) error { return m.Pause(b.Context()) })
		})
		run("Resume", "SET_VP_REGISTERS", func(b *bench) operation { return b.resuming(b.boot()) })
	}
}

func TestAFailureInOneRunningVPStopsAll(t *testing.T) {
	for _, target := range []model.Call{
		{Name: "RUN_VP", VP: 0}, {Name: "RUN_VP", VP: 1},
		{Name: "SET_VP_REGISTERS", Hypercall: true, Reps: 1},
		// The control registers for a page walk, and the general and segment registers for an operand's address.
		{Name: "GET_VP_REGISTERS", Hypercall: true, Reps: 3}, {Name: "GET_VP_REGISTERS", Hypercall: true, Reps: 26},
	} {
		b := newBench(t, strictModel(t), contract.Frozen)
		var started bool
		b.driver.Inject(func(call model.Call) model.Fault {
			if started = started || call.Name == "RUN_VP"; started && call == target {
				return model.DriverError
			}
			return model.NoFault
		})
		m, err := b.tryBoot()
		require.NoError(t, err)
		select {
		case <-m.Done():
		case <-time.After(time.Minute):
			require.Fail(t, "the machine runs on", "after a failure of %+v", target)
		}
		failure := b.requireTyped(m.Err())
		assert.Equal(t, vmm.PhaseRun, failure.Phase)
		assert.Equal(t, target.VP, failure.VP)
		require.ErrorIs(t, failure.Err, unix.EIO)
		require.Eventually(t, func() bool { return b.driver.Running() == 0 }, time.Minute, time.Millisecond)
		require.NoError(t, m.Close())
	}
}

func TestAHypervisorThatNeverHasMemoryFailsTheBoot(t *testing.T) {
	b := newBench(t, strictModel(t), contract.Frozen)
	b.driver.Inject(func(call model.Call) model.Fault {
		if call.Name == "SET_VP_REGISTERS" {
			return model.OutOfMemory
		}
		return model.NoFault
	})
	_, err := b.tryBoot()
	b.requireTyped(err)
	require.ErrorIs(t, err, unix.EAGAIN)
}

// TestOpenFaultSweep leaves out the hypervisor's refusals, some of which Open rightly works around.
func TestOpenFaultSweep(t *testing.T) {
	driver := strictModel(t)
	for failing := 1; ; failing++ {
		var calls int
		driver.Inject(func(model.Call) model.Fault {
			if calls++; calls == failing {
				return model.DriverError
			}
			return model.NoFault
		})
		hypervisor, err := open(driver)
		if calls < failing {
			require.NoError(t, err)
			require.NoError(t, hypervisor.Close())
			require.Greater(t, failing, 10)
			return
		}
		require.ErrorIs(t, err, unix.EIO)
		require.Empty(t, driver.Descriptors())
	}
}
