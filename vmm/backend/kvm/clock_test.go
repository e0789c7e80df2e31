package kvm

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/lab/labtest"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm/internal/abi"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

func setClocks(p backend.Partition, vps []backend.VP, t contract.Time) error {
	base, err := p.TSCBaseFor(t)
	for _, v := range vps {
		err = errors.Join(err, v.SetTSCBase(base))
	}
	return errors.Join(err, p.SetReferenceTime(t), p.ThawTime())
}

// withoutHostTSC is a host whose clock source is not the TSC.
func withoutHostTSC(c call) (int, error) {
	result, err := c.pass()
	if c.request == abi.GetClock {
		clock := abi.View[abi.ClockData](c.data)
		*clock = abi.ClockData{Clock: clock.Clock}
	}
	return result, err
}

// preempting stalls two of every three of the first calls that set or read kvm-clock.
func preempting(next intercept) intercept {
	calls := 0
	return func(c call) (int, error) {
		if c.request == abi.SetClock || c.request == abi.GetClock {
			if calls++; calls < 8 && calls%3 != 0 {
				time.Sleep(time.Duration(calls) * time.Millisecond)
			}
		}
		return next(c)
	}
}

// erratic delays each setting of kvm-clock by another amount, as a tracer does.
func erratic() intercept {
	calls := 0
	return func(c call) (int, error) {
		if c.request == abi.SetClock {
			calls++
			time.Sleep(time.Duration(calls) * 200 * time.Microsecond)
		}
		return c.pass()
	}
}

// pvclock is struct pvclock_vcpu_time_info, from which a guest computes kvm-clock.
type pvclock struct {
	Version, _      uint32
	TSC, SystemTime uint64
	Multiplier      uint32
	Shift           int8
	Flags           uint8
}

func (p pvclock) at(tsc uint64) time.Duration {
	ticks := (tsc - p.TSC) << max(p.Shift, 0) >> max(-p.Shift, 0)
	high, low := bits.Mul64(ticks, uint64(p.Multiplier))
	return time.Duration(p.SystemTime + (high<<32 | low>>32))
}

// enableKVMClock is WRMSR of 0x1001 to MSR 0x4b564d01, and then outAndLoop.
var enableKVMClock = append([]byte{
	0x66, 0xb9, 0x01, 0x4d, 0x56, 0x4b, 0x66, 0xb8, 0x01, 0x10, 0x00, 0x00, 0x66, 0x31, 0xd2, 0x0f, 0x30,
}, outAndLoop...)

// TestTheGuestsClocksAgree judges by the page that KVM writes for the guest, not by the ioctls under test.
func TestTheGuestsClocksAgree(t *testing.T) {
	labtest.Run(t, func(t *testing.T) {
		for name, c := range map[string]struct {
			kernel    intercept
			rateError uint64
		}{
			"plain":                  {kernel: call.pass},
			"preempted":              {kernel: preempting(call.pass)},
			"traced":                 {kernel: erratic()},
			"brackets":               {kernel: withoutHostTSC},
			"preempted in a bracket": {kernel: preempting(withoutHostTSC)},
			"another rate":           {kernel: call.pass, rateError: 100},
		} {
			t.Run(name, func(t *testing.T) {
				b, host := mustOpen(t, c.kernel)
				host.CPU.TSCKilohertz += c.rateError
				source := newGuest(t, b, host.CPU, 1, enableKVMClock...)
				require.NoError(t, source.run(1))

				g := newGuest(t, b, host.CPU, 2, enableKVMClock...)
				require.NoError(t, g.vps[0].Load(source.save(t)))
				rate, err := g.vps[1].(*vp).file.Call(abi.GetTSCKHz, 0)
				require.NoError(t, err)
				require.Equal(t, host.CPU.TSCKilohertz, uint64(rate))
				boundary := contract.Time{TSC: 1 << 50, Reference: 90 * time.Minute}
				require.NoError(t, setClocks(g.Partition, g.vps, boundary))
				require.NoError(t, g.run(1))

				var page pvclock
				_, err = binary.Decode(g.memory[0x1000:], binary.LittleEndian, &page)
				require.NoError(t, err)
				require.NotZero(t, page.Version, "kvm-clock was not carried to the clone")
				const guestStopped = 2
				require.NotZero(t, page.Flags&guestStopped)
				require.GreaterOrEqual(t, page.TSC, boundary.TSC)
				require.GreaterOrEqual(t, page.at(page.TSC), boundary.Reference)
				moved := g.Partition.(*partition).between(boundary.TSC, page.TSC)
				require.InDelta(t, moved, page.at(page.TSC)-boundary.Reference, float64(100*time.Microsecond))

				now, err := g.Time()
				require.NoError(t, err)
				require.InDelta(t, page.at(now.TSC), now.Reference, float64(100*time.Microsecond))
			})
		}
	})
}

func TestTimeFollowsTheVPThatIsAhead(t *testing.T) {
	labtest.Run(t, func(t *testing.T) {
		b, host := mustOpen(t, call.pass)
		g := newGuest(t, b, host.CPU, 3)
		require.NoError(t, setClocks(g.Partition, g.vps, contract.Time{}))
		base, err := g.vps[1].TSCBase()
		require.NoError(t, err)
		require.NoError(t, g.vps[1].SetTSCBase(base+1<<50))
		now, err := g.Time()
		require.NoError(t, err)
		require.Greater(t, now.TSC, uint64(1<<50))
	})
}

func TestAClockThatWillNotBeSetIsAnError(t *testing.T) {
	labtest.Run(t, func(t *testing.T) {
		b, host := mustOpen(t, func(c call) (int, error) {
			if c.request == abi.SetClock {
				return 0, nil
			}
			return c.pass()
		})
		g := newGuest(t, b, host.CPU, 1)
		require.ErrorContains(t, setClocks(g.Partition, g.vps, contract.Time{Reference: time.Hour}), "away from the TSC")
		require.ErrorContains(t, g.SetReferenceTime(contract.Time{TSC: 1 << 60}), "base must be set first")
	})
}

// TestScaledTSC models a guest whose TSC runs at half the host's rate, since few hosts can show one.
func TestScaledTSC(t *testing.T) {
	var hostTSC, offset, clockOffset uint64 = 1 << 44, 12345, 0
	model := intercept(func(c call) (int, error) {
		hostTSC += 4000
		nanoseconds := hostTSC / 4
		switch c.request {
		case abi.GetMSRs:
			abi.View[abi.MSRs](c.data).Entries[0].Data = hostTSC/2 + offset
		case abi.GetDeviceAttr:
			*abi.View[abi.DeviceAttr](c.data).Addr = offset
		case abi.SetDeviceAttr:
			offset = *abi.View[abi.DeviceAttr](c.data).Addr
		case abi.GetClock:
			*abi.View[abi.ClockData](c.data) = abi.ClockData{Clock: nanoseconds + clockOffset, HostTSC: hostTSC, Flags: abi.ClockHostTSC}
		case abi.SetClock:
			clockOffset = abi.View[abi.ClockData](c.data).Clock - nanoseconds
		}
		return 1, nil
	})
	p := &partition{
		file: abi.File{Kernel: model}, cpu: contract.CPU{TSCKilohertz: 2_000_000},
		offer: &offer{host: contract.Host{ScalesTSC: true, CPU: contract.CPU{TSCKilohertz: 4_000_000}}},
	}
	p.vps = []*vp{{partition: p, file: p.file}}

	boundary := contract.Time{TSC: 1 << 40, Reference: time.Hour}
	require.NoError(t, setClocks(p, []backend.VP{p.vps[0]}, boundary))
	hostTSC += 4_000_000_000
	now, err := p.Time()
	require.NoError(t, err)
	require.InDelta(t, time.Second, p.between(boundary.TSC, now.TSC), float64(30*time.Microsecond))
	require.InDelta(t, time.Second, now.Reference-boundary.Reference, float64(30*time.Microsecond))
}
