package kvm

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm/internal/abi"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

// KVM's time never stops. A guest's TSC is the host's, scaled, plus an offset, and kvm-clock is the host's
// raw clock plus another. Resuming means choosing both offsets anew.
//
// The two must move by the same amount, or Linux's watchdog finds them apart and gives up the TSC. It
// allows some hundreds of microseconds.
const (
	// A bracket is two TSC readings around one of kvm-clock. Its middle is off by at most half its width.
	tightBracket = 20 * time.Microsecond
	maxBrackets  = 8

	// SetReferenceTime aims for closeEnough, and after patientTries settles for tolerable.
	closeEnough  = 10 * time.Microsecond
	tolerable    = 40 * time.Microsecond
	patientTries = 8
	maxTries     = 200
)

func (p *partition) FreezeTime() error { return nil }

// ThawTime tells the guest that it was stopped, so that its watchdogs forgive the gap.
func (p *partition) ThawTime() error {
	for _, v := range p.created() {
		// EINVAL means that the VP has not enabled kvm-clock.
		if _, err := v.file.Call(abi.KVMClockCtrl, 0); err != nil && !errors.Is(err, unix.EINVAL) {
			return err
		}
	}
	return nil
}

// Time reads the TSC that is furthest ahead. They differ only if the guest wrote one of them.
func (p *partition) Time() (contract.Time, error) {
	leader, offset, err := p.firstVP()
	if err != nil {
		return contract.Time{}, err
	}
	for _, v := range p.created()[1:] {
		other, err := v.TSCBase()
		if err != nil {
			return contract.Time{}, err
		}
		if int64(other-offset) > 0 {
			leader, offset = v, other
		}
	}
	now, err := p.readClocks(leader, offset)
	return now.Time, err
}

// firstVP returns the VP that stands for the partition's TSC, and its offset.
func (p *partition) firstVP() (*vp, uint64, error) {
	vps := p.created()
	if len(vps) == 0 {
		return nil, 0, errors.New("a partition has no clocks until it has a VP")
	}
	offset, err := vps[0].TSCBase()
	return vps[0], offset, err
}

// reading is both clocks at one instant.
type reading struct {
	contract.Time
	// realtime is the host's wall clock at that instant, or zero if KVM does not give it.
	realtime uint64
}

// readClocks pairs kvm-clock with the TSC of v, whose offset is given.
func (p *partition) readClocks(v *vp, offset uint64) (reading, error) {
	host := &p.offer.host
	mayBeScaled := host.ScalesTSC && p.cpu.TSCKilohertz != host.CPU.TSCKilohertz
	var clock abi.ClockData
	if !mayBeScaled {
		if err := abi.Transfer(p.file, abi.GetClock, &clock); err != nil {
			return reading{}, err
		}
		if clock.Flags&abi.ClockHostTSC != 0 {
			now := reading{Time: contract.Time{TSC: clock.HostTSC + offset, Reference: time.Duration(clock.Clock)}}
			if clock.Flags&abi.ClockRealtime != 0 {
				now.realtime = clock.Realtime
			}
			return now, nil
		}
	}

	var best contract.Time
	narrowest := uint64(math.MaxUint64)
	for range maxBrackets {
		before, err := v.readMSR(msrTSC)
		if err != nil {
			return reading{}, err
		}
		if err := abi.Transfer(p.file, abi.GetClock, &clock); err != nil {
			return reading{}, err
		}
		after, err := v.readMSR(msrTSC)
		if err != nil {
			return reading{}, err
		}
		if width := after - before; width <= narrowest {
			narrowest, best = width, contract.Time{TSC: before + width/2, Reference: time.Duration(clock.Clock)}
		}
		if p.between(before, after).Abs() <= tightBracket {
			break
		}
	}
	return reading{Time: best}, nil
}

// between returns the time from one TSC reading to another.
func (p *partition) between(from, to uint64) time.Duration {
	return time.Duration(float64(int64(to-from)) * float64(time.Millisecond) / float64(p.cpu.TSCKilohertz))
}

// TSCBaseFor takes the scaled host TSC from a VP, and so needs no knowledge of the ratio.
func (p *partition) TSCBaseFor(t contract.Time) (uint64, error) {
	v, offset, err := p.firstVP()
	if err != nil {
		return 0, err
	}
	now, err := v.readMSR(msrTSC)
	if err != nil {
		return 0, err
	}
	return t.TSC - (now - offset), nil
}

// SetReferenceTime measures each try's miss, and tries again. KVM takes a plain value as that of a moment inside
// the call, so such a try aims ahead by the usual delay. Where a reading names its instant by the host's wall
// clock, the next try gives the value for that instant, and no delay matters.
func (p *partition) SetReferenceTime(t contract.Time) error {
	v, offset, err := p.firstVP()
	if err != nil {
		return err
	}
	var lead, miss time.Duration
	var delays []time.Duration
	var got reading
	for try := range maxTries {
		now, err := v.readMSR(msrTSC)
		if err != nil {
			return err
		}
		elapsed := p.between(t.TSC, now)
		if elapsed < 0 {
			return fmt.Errorf("the TSC is %v behind the time to resume from; its base must be set first", -elapsed)
		}
		// The lead is not negative either, so the clock is never behind t.
		clock := abi.ClockData{Clock: uint64(t.Reference + elapsed + lead)}
		// Every other try stays plain, in case KVM is slow between its own readings of the two host clocks.
		anchored := got.realtime != 0 && try%2 == 1
		if anchored {
			clock = abi.ClockData{Clock: uint64(t.Reference + p.between(t.TSC, got.TSC)), Flags: abi.ClockRealtime, Realtime: got.realtime}
		}
		if err := abi.Transfer(p.file, abi.SetClock, &clock); err != nil {
			return err
		}
		if got, err = p.readClocks(v, offset); err != nil {
			return err
		}
		miss = got.Reference - t.Reference - p.between(t.TSC, got.TSC)
		if miss.Abs() <= closeEnough || try >= patientTries && miss.Abs() <= tolerable {
			return nil
		}
		if anchored {
			continue
		}
		// The lower median of the latest few ignores cold starts and preemptions, and follows a change of load.
		delays = append(delays, lead-miss)
		recent := slices.Sorted(slices.Values(delays[max(len(delays)-5, 0):]))
		lead = max(recent[(len(recent)-1)/2], 0)
	}
	return fmt.Errorf("kvm-clock is still %v away from the TSC after %d tries; the host is overloaded or its TSC is unstable",
		miss, maxTries)
}

func (v *vp) tscOffset(request abi.Request, offset *uint64) error {
	return abi.Transfer(v.file, request, &abi.DeviceAttr{Group: abi.VCPUTSCCtrl, Attr: abi.VCPUTSCOffset, Addr: offset})
}

func (v *vp) SetTSCBase(base uint64) error { return v.tscOffset(abi.SetDeviceAttr, &base) }

func (v *vp) TSCBase() (uint64, error) {
	var offset uint64
	err := v.tscOffset(abi.GetDeviceAttr, &offset)
	return offset, err
}

// Timer still gives the deadline of a timer that expired while the VP was stopped: KVM clears it only
// when it hands the interrupt to the APIC.
func (v *vp) Timer() (uint64, error) { return v.readMSR(msrTSCDeadline) }

func (v *vp) ArmTimer(deadline uint64) error {
	return v.transferMSRs(abi.SetMSRs, []backend.MSR{{Index: msrTSCDeadline, Value: deadline}})
}
