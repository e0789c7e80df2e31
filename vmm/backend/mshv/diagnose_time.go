package mshv

import (
	"fmt"
	"math/bits"
	"time"

	"github.com/clonecheck/clonecheck/vmm/backend"
)

// MSRs as the guest sees them.
const (
	msrAPICTimer        = 0x832
	msrAPICInitialCount = 0x838
	msrAPICDivider      = 0x83e
	msrGuestOSID        = 0x40000000
	msrReferenceCounter = 0x40000020
	msrReferenceTSCPage = 0x40000021
	msrTimerConfig      = 0x400000b0
	msrTimerCount       = 0x400000b1
)

func (g *guest) holdClocks() error {
	before, err := g.Time()
	if err != nil {
		return err
	}
	time.Sleep(moment)
	after, err := g.Time()
	if err == nil && after != before {
		err = fmt.Errorf("they moved from %+v to %+v", before, after)
	}
	return err
}

func (g *guest) writeClocks() error {
	if err := g.setClocks(startTime); err != nil {
		return err
	}
	got, err := g.Time()
	if err == nil && (got.TSC != startTime.TSC || (got.Reference-startTime.Reference).Abs() > referenceTick) {
		err = fmt.Errorf("they read %+v after a write of %+v", got, startTime)
	}
	return err
}

// within allows a hundredth for the difference between the host's clock and the hypervisor's.
func within(clock string, moved, least, most time.Duration) error {
	if moved < least-least/100 || moved > most+most/100 {
		return fmt.Errorf("%s moved by %v while between %v and %v passed", clock, moved, least, most)
	}
	return nil
}

func ticksToDuration(ticks int64, kilohertz uint64) time.Duration {
	return time.Duration(float64(ticks) / float64(kilohertz) * float64(time.Millisecond))
}

func (g *guest) runClocks() error {
	began := time.Now()
	if err := g.resume(startTime); err != nil {
		return err
	}
	time.Sleep(moment)
	now, err := g.pause()
	if err != nil {
		return err
	}
	reference := now.Reference - startTime.Reference
	if err := within("the reference time", reference, moment, time.Since(began)); err != nil {
		return err
	}
	return within("the TSC", ticksToDuration(int64(now.TSC-startTime.TSC), g.config.CPU.TSCKilohertz), reference, reference)
}

// remainingCount pauses the guest and reads its APIC's countdown.
func (g *guest) remainingCount() (int64, error) {
	const currentCount = 0x39
	if err := g.FreezeTime(); err != nil {
		return 0, err
	}
	state, err := g.vps[0].Save()
	if err != nil {
		return 0, err
	}
	return int64(state.Portable.APIC[currentCount]), nil
}

func (g *guest) countDown() error {
	const divider, dividerCode, longest = 128, 0b1010, 0xffffffff
	err := g.writeMSRs([2]uint64{msrAPICDivider, dividerCode}, [2]uint64{msrAPICTimer, testVector}, [2]uint64{msrAPICInitialCount, longest})
	if err != nil {
		return err
	}
	time.Sleep(moment)
	frozen, err := g.remainingCount()
	if err != nil {
		return err
	}
	time.Sleep(moment)
	later, err := g.remainingCount()
	if err != nil {
		return err
	}
	if later != frozen {
		return fmt.Errorf("it went from %d to %d while time was frozen", frozen, later)
	}
	clone, err := g.duplicate()
	if err != nil {
		return err
	}
	if later, err = clone.remainingCount(); err != nil {
		return err
	}
	const rounding = 2
	if later < frozen-rounding || later > frozen+rounding {
		return fmt.Errorf("it was saved at %d and is %d in the clone", frozen, later)
	}
	began := time.Now()
	if err := clone.resume(startTime); err != nil {
		return err
	}
	time.Sleep(moment)
	if later, err = clone.remainingCount(); err != nil {
		return err
	}
	return within("the clone's countdown", ticksToDuration(divider*(frozen-later), g.config.CPU.APICKilohertz), moment, time.Since(began))
}

// fireTimer uses the timer as Linux does: direct, and with an absolute deadline.
func (d *diagnosis) fireTimer() error {
	const (
		autoEnable, direct = 1 << 3, 1 << 12
		sleep              = time.Hour
	)
	clone, err := d.idleClone(sleep,
		[2]uint64{msrTimerConfig, autoEnable | direct | testVector<<4},
		[2]uint64{msrTimerCount, uint64((startTime.Reference + sleep) / referenceTick)})
	if err != nil {
		return err
	}
	if _, err := clone.start(0, d.patience).until(portInterrupt); err != nil {
		return fmt.Errorf("waiting for the timer's handler: %w", err)
	}
	return nil
}

// pageTime reads the clock as Linux does, from the page that the hypervisor lays over the guest's memory.
func (g *guest) pageTime() (time.Duration, error) {
	var page [3]uint64
	for i := range page {
		out, _, err := g.execute(opLoad64, operands{backend.RBX: dataAddress + 8*uint64(i)})
		if err != nil {
			return 0, err
		}
		page[i] = out[backend.RAX]
	}
	sequence, scale, offset := uint32(page[0]), page[1], page[2]
	if sequence == 0 {
		ticks, err := g.readWide(opRDMSR, msrReferenceCounter)
		return time.Duration(ticks) * referenceTick, err
	}
	tsc, err := g.readWide(opRDTSC, 0)
	ticks, _ := bits.Mul64(tsc, scale)
	return time.Duration(ticks+offset) * referenceTick, err
}

func (d *diagnosis) readTSCPage() error {
	booted := time.Now()
	g, err := d.boot(nil)
	if err != nil {
		return err
	}
	const linuxID, enabled = 0x8100 << 48, 1
	if err := g.writeMSRs([2]uint64{msrGuestOSID, linuxID}, [2]uint64{msrReferenceTSCPage, dataAddress | enabled}); err != nil {
		return err
	}
	began := time.Now()
	before, err := g.pageTime()
	if err != nil {
		return err
	}
	// A page that counts from its partition's start would seem monotonic whenever the clone is the older at its reading.
	if err := within("the page's time, against the reference time as written,", before-startTime.Reference, 0, time.Since(booted)); err != nil {
		return err
	}
	clone, err := g.clone(0)
	if err != nil {
		return err
	}
	after, err := clone.pageTime()
	if err != nil {
		return err
	}
	return within("the page's time", after-before, 0, time.Since(began))
}
