package kvm

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/lab/labtest"
	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/backendtest"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm/internal/abi"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

func TestMain(m *testing.M) { labtest.MainOnHost(m) }

func TestBackend(t *testing.T) {
	labtest.Run(t, func(t *testing.T) { backendtest.Run(t, Open) })
}

func TestInterruptShadow(t *testing.T) {
	labtest.Run(t, func(t *testing.T) {
		if platform.Local().Has(platform.DropsInterruptShadow) {
			t.Skip("this lab's QEMU drops the shadow")
		}
		backendtest.RunShadow(t, Open)
	})
}

// call is an ioctl on its way to the kernel.
type call struct {
	fd      int
	request abi.Request
	value   uintptr
	data    []byte
}

func (c call) pass() (int, error) { return abi.Linux{}.Ioctl(c.fd, c.request, c.value, c.data) }

// intercept sits between the backend and the kernel.
type intercept func(call) (int, error)

func (i intercept) Ioctl(fd int, request abi.Request, value uintptr, data []byte) (int, error) {
	return i(call{fd, request, value, data})
}

func (i intercept) open() (backend.Backend, error) { return open("/dev/kvm", i) }

// masking hides a capability, and refuses the requests that came with it.
func masking(capability abi.Capability, requests ...abi.Request) intercept {
	return func(c call) (int, error) {
		if c.request == abi.CheckExtension && c.value == capability.Number {
			return 0, nil
		}
		for _, request := range requests {
			if c.request == request {
				return 0, unix.EINVAL
			}
		}
		if c.request == abi.EnableCap && uintptr(abi.View[abi.CapArgs](c.data).Cap) == capability.Number {
			return 0, unix.EINVAL
		}
		return c.pass()
	}
}

func mustOpen(t testing.TB, i intercept) (backend.Backend, contract.Host) {
	t.Helper()
	b, err := i.open()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	host, err := b.Host()
	require.NoError(t, err)
	return b, host
}

// guest is a partition whose VP 0 is about to run real-mode code at address zero.
type guest struct {
	backend.Partition
	vps    []backend.VP
	memory []byte
}

const guestSize = 0x2000

func newGuest(t testing.TB, b backend.Backend, cpu contract.CPU, vps int, code ...byte) *guest {
	t.Helper()
	memory, err := unix.Mmap(-1, 0, guestSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Munmap(memory)) })
	copy(memory, code)
	p, err := b.NewPartition(backend.Config{CPU: cpu, VPs: vps})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	require.NoError(t, p.MapMemory(0, memory))
	g := &guest{Partition: p, memory: memory}
	for i := range vps {
		v, err := p.NewVP(i)
		require.NoError(t, err)
		g.vps = append(g.vps, v)
	}
	state := g.save(t)
	state.Portable.General.RIP, state.Portable.Segments.CS.Base, state.Portable.Segments.CS.Selector = 0, 0, 0
	require.NoError(t, g.vps[0].Load(state))
	return g
}

func (g *guest) save(t testing.TB) *backend.VPState {
	t.Helper()
	state, err := g.vps[0].Save()
	require.NoError(t, err)
	return state
}

// countingBus cancels a Run after some accesses.
type countingBus struct {
	left   int
	cancel context.CancelFunc
}

func (b *countingBus) access() error {
	if b.left--; b.left == 0 {
		b.cancel()
	}
	return nil
}

func (b *countingBus) ReadPort(uint16, []byte) error    { return b.access() }
func (b *countingBus) WritePort(uint16, []byte) error   { return b.access() }
func (b *countingBus) ReadMemory(uint64, []byte) error  { return b.access() }
func (b *countingBus) WriteMemory(uint64, []byte) error { return b.access() }

func (g *guest) run(accesses int) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	return g.vps[0].Run(ctx, &countingBus{accesses, cancel})
}

func TestOpenExplainsWhatIsWrong(t *testing.T) {
	path := filepath.Join(t.TempDir(), "kvm")
	_, err := open(path, abi.Linux{})
	require.ErrorIs(t, err, backend.ErrAbsent)
	require.ErrorIs(t, err, ErrAbsent)

	require.NoError(t, os.WriteFile(path, nil, 0o600))
	_, err = open(path, abi.Linux{})
	require.ErrorContains(t, err, "not a KVM device")
	require.NotErrorIs(t, err, backend.ErrAbsent)

	_, err = open(filepath.Dir(path), abi.Linux{})
	require.ErrorContains(t, err, "check that it is KVM's device")
	require.NotErrorIs(t, err, backend.ErrAbsent)

	_, err = open(path, intercept(func(call) (int, error) { return 11, nil }))
	require.ErrorContains(t, err, "version 11")
}

func TestOpenWithoutPermissionNamesTheGroup(t *testing.T) {
	path := filepath.Join(t.TempDir(), "kvm")
	require.NoError(t, os.WriteFile(path, nil, 0))
	result := make(chan error)
	go func() {
		// Root ignores modes, unless this thread, which ends with the goroutine, gives that up.
		runtime.LockOSThread()
		if os.Geteuid() == 0 {
			const nobody = 65534
			_ = unix.Setfsuid(nobody)
		}
		_, err := open(path, abi.Linux{})
		result <- err
	}()
	err := <-result
	require.ErrorContains(t, err, "usermod -aG kvm")
	require.NotErrorIs(t, err, backend.ErrAbsent)
}

func TestMissingCapabilitiesAreRefusedByName(t *testing.T) {
	labtest.Run(t, func(t *testing.T) {
		for _, capability := range required {
			_, err := masking(capability).open()
			require.ErrorContains(t, err, "lacks "+capability.Name+"; use Linux 5.16")
		}

		b, err := masking(abi.Capability{}, abi.GetDeviceAttr).open()
		require.NoError(t, err)
		defer b.Close()
		_, err = b.Host()
		require.ErrorContains(t, err, "no TSC offset attribute")
	})
}

func TestFallbacks(t *testing.T) {
	labtest.Run(t, func(t *testing.T) {
		t.Run("XSAVE2", func(t *testing.T) { backendtest.RunState(t, masking(abi.CapXSAVE2, abi.GetXSAVE2).open) })
		t.Run("HostTSC", func(t *testing.T) { backendtest.RunState(t, intercept(withoutHostTSC).open) })
		for _, c := range []struct {
			capability abi.Capability
			requests   []abi.Request
			holds      func(contract.Host) bool
		}{
			{abi.CapXCRs, []abi.Request{abi.GetXCRs, abi.SetXCRs}, func(h contract.Host) bool { return h.CPU.XCR0() == 0 }},
			{abi.CapTSCControl, nil, func(h contract.Host) bool { return !h.ScalesTSC }},
			{abi.CapMaxVCPUs, nil, func(h contract.Host) bool { return h.MaxVPs >= 1 }},
			{abi.CapPMUCapability, nil, func(h contract.Host) bool { return !slices.Contains(h.CPU.Features(), "pdcm") }},
			{abi.CapTSCDeadlineTimer, nil, func(h contract.Host) bool {
				return !slices.Contains(h.CPU.Features(), "tsc_deadline_timer")
			}},
		} {
			t.Run(c.capability.Name, func(t *testing.T) {
				b, host := mustOpen(t, masking(c.capability, c.requests...))
				require.True(t, c.holds(host))
				require.NoError(t, newGuest(t, b, host.CPU, 1, outAndLoop...).run(1))
			})
		}
	})
}

// TestEveryIoctlMayFail fails each call of a whole life in turn.
func TestEveryIoctlMayFail(t *testing.T) {
	labtest.Run(t, func(t *testing.T) {
		before := kvmResources(t)
		for failing := 1; ; failing++ {
			calls, failed := 0, ""
			err := live(func(c call) (int, error) {
				if calls++; calls == failing {
					failed = c.request.Name
					return 0, unix.EIO
				}
				return c.pass()
			})
			require.Equal(t, before, kvmResources(t), "after %s failed", failed)
			if failed == "" {
				require.NoError(t, err)
				require.Greater(t, failing, 60)
				return
			}
			require.ErrorIs(t, err, unix.EIO, "call %d, %s", failing, failed)
			require.ErrorContains(t, err, failed)
		}
	})
}

func live(i intercept) error {
	b, err := i.open()
	if err != nil {
		return err
	}
	defer b.Close()
	host, err := b.Host()
	if err != nil {
		return err
	}
	p, err := b.NewPartition(backend.Config{CPU: host.CPU, VPs: 1})
	if err != nil {
		return err
	}
	defer p.Close()
	v, err := p.NewVP(0)
	if err != nil {
		return err
	}
	state, err := v.Save()
	if err != nil {
		return err
	}
	_, timeErr := p.Time()
	_, timerErr := v.Timer()
	done, cancel := context.WithCancel(context.Background())
	cancel()
	return errors.Join(timeErr, timerErr, v.Load(state), setClocks(p, []backend.VP{v}, contract.Time{}), v.ArmTimer(0),
		p.SendMSI(backend.MSI{Address: 0xfee00000, Data: 0x40}), v.Run(done, nil))
}

func kvmResources(t *testing.T) int {
	t.Helper()
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	count := strings.Count(string(maps), "kvm-vcpu")
	descriptors, err := filepath.Glob("/proc/self/fd/*")
	require.NoError(t, err)
	for _, path := range descriptors {
		if target, _ := os.Readlink(path); target == "/dev/kvm" || strings.HasPrefix(target, "anon_inode:kvm") {
			count++
		}
	}
	return count
}

func TestMisuseIsAnError(t *testing.T) {
	labtest.Run(t, func(t *testing.T) {
		b, host := mustOpen(t, call.pass)
		for _, config := range []backend.Config{{CPU: host.CPU}, {CPU: host.CPU, VPs: host.MaxVPs + 1}, {VPs: 1}} {
			_, err := b.NewPartition(config)
			require.Error(t, err)
		}
		g := newGuest(t, b, host.CPU, 1)
		for _, index := range []int{-1, 0, 1} {
			_, err := g.NewVP(index)
			require.Error(t, err)
		}
		require.ErrorContains(t, g.MapMemory(0x100000, g.memory[1:]), "aligned")
		require.ErrorContains(t, g.MapMemory(0x100000, nil), "aligned")
		require.ErrorIs(t, g.MapMemory(0, g.memory), unix.EEXIST)

		require.NoError(t, g.Close())
		require.ErrorIs(t, g.run(1), errClosed)
		require.ErrorIs(t, g.SendMSI(backend.MSI{}), unix.EBADF)
		_, err := g.vps[0].Save()
		require.ErrorIs(t, err, unix.EBADF)
		require.NoError(t, b.Close())
		_, err = b.NewPartition(backend.Config{CPU: host.CPU, VPs: 1})
		require.ErrorIs(t, err, errClosed)
	})
}
