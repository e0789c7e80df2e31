package mshv

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/vmm/backend"
)

// moment is long enough for a VP to get going, and for any clock to move.
const moment = 20 * time.Millisecond

// MSRs as the guest sees them.
const (
	msrAPICBase     = 0x1b
	msrAPICSpurious = 0x80f
	msrAPICCommand  = 0x830
)

// bootWithAPIC switches the first VP's APIC on, in x2APIC mode as Linux does.
func (d *diagnosis) bootWithAPIC() (*guest, error) {
	g, err := d.boot(nil)
	if err != nil {
		return nil, err
	}
	const softwareEnabled = 0x1ff
	return g, g.writeMSRs(
		[2]uint64{msrAPICBase, apicAddress | apicEnabled | apicX2Mode | apicBootProcessor},
		[2]uint64{msrAPICSpurious, softwareEnabled})
}

func (g *guest) transferState() error {
	for index, activity := range []backend.Activity{backend.Running, backend.AwaitingStartup} {
		if err := roundTrip(g.vps[index], activity); err != nil {
			return fmt.Errorf("VP %d: %w", index, err)
		}
	}
	return nil
}

// roundTrip changes a few registers, so that a load which does nothing shows.
func roundTrip(v *vp, activity backend.Activity) error {
	state, err := v.Save()
	if err != nil {
		return err
	}
	if state.Portable.Activity != activity {
		return fmt.Errorf("it is %s instead of %s", state.Portable.Activity, activity)
	}
	state.Portable.General.Registers[backend.R15], state.Portable.Debug.Address[0] = devicePattern, dataAddress
	if err := v.Load(state); err != nil {
		return err
	}
	again, err := v.Save()
	if err != nil {
		return err
	}
	written, read := reflect.ValueOf(state.Portable), reflect.ValueOf(again.Portable)
	for i := range written.NumField() {
		if a, b := written.Field(i).Interface(), read.Field(i).Interface(); !reflect.DeepEqual(a, b) {
			return fmt.Errorf("its %s state was loaded as %x and reads back as %x", written.Type().Field(i).Name, a, b)
		}
	}
	if !bytes.Equal(state.Private.Data, again.Private.Data) {
		return errors.New("its synthetic registers, pages or timers do not read back as loaded")
	}
	return nil
}

func (g *guest) expectAccesses(code string, in operands, want ...string) error {
	out, bus, err := g.execute(code, in)
	switch {
	case err != nil:
		return err
	case !slices.Equal(bus.accesses, want):
		return fmt.Errorf("the devices saw %q instead of %q", bus.accesses, want)
	case out[backend.RAX] != devicePattern:
		return fmt.Errorf("the guest read %#x instead of %#x", out[backend.RAX], devicePattern)
	}
	return nil
}

func (g *guest) usePort() error {
	return g.expectAccesses(opEcho, operands{backend.RDX: 0x3f8}, "in 0x3f8: 3cc3a55a", "out 0x3f8: 3cc3a55a")
}

func (g *guest) useMMIO() error {
	in := operands{backend.RAX: 1 << 63, backend.RBX: deviceAddress, backend.RCX: 0x04030201}
	return g.expectAccesses(opLoad32+opStore, in, "load 0x400124: 3cc3a55a", "store 0x400124: 01020304")
}

// runUntil stops the first VP again and again, until its state satisfies reached.
func (g *guest) runUntil(what string, reached func(*backend.Portable) bool) error {
	for deadline := time.Now().Add(g.diagnosis.patience); ; {
		if err := g.start(0, moment).wait(); err != nil {
			return err
		}
		state, err := g.vps[0].Save()
		if err != nil || reached(&state.Portable) {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("the VP never %s: it is %s at %#x", what, state.Portable.Activity, state.Portable.General.RIP)
		}
	}
}

func (g *guest) kick() error {
	if err := g.point(opRDTSC+opSpin, operands{}); err != nil {
		return err
	}
	return g.runUntil("reached its loop", func(state *backend.Portable) bool { return state.General.RIP != codeAddress })
}

func (g *guest) readCPUID() error {
	out, _, err := g.execute(opCPUID, operands{backend.RAX: leafBasic})
	if err != nil {
		return err
	}
	for _, want := range g.config.CPU.ForVP(0, guestVPs) {
		if want.Function == leafBasic && (out[backend.RBX] != uint64(want.EBX) || out[backend.RCX] != uint64(want.ECX)) {
			return fmt.Errorf("leaf 1 has EBX %#x and ECX %#x instead of %#x and %#x", out[backend.RBX], out[backend.RCX], want.EBX, want.ECX)
		}
	}
	return nil
}

func (g *guest) dropInterrupt() error {
	const absentAPIC = 7 << 12
	return errors.Join(
		g.SendMSI(backend.MSI{Address: apicAddress, Data: testVector}),
		g.SendMSI(backend.MSI{Address: apicAddress | absentAPIC, Data: testVector}))
}

// idleClone restores a guest that halted with interrupts on, after it wrote msrs.
func (d *diagnosis) idleClone(advance time.Duration, msrs ...[2]uint64) (*guest, error) {
	g, err := d.idleGuest(msrs...)
	if err != nil {
		return nil, err
	}
	return g.clone(advance)
}

func (d *diagnosis) idleGuest(msrs ...[2]uint64) (*guest, error) {
	g, err := d.bootWithAPIC()
	if err != nil {
		return nil, err
	}
	if err := g.writeMSRs(msrs...); err != nil {
		return nil, err
	}
	if err := g.point(opIdle, operands{}); err != nil {
		return nil, err
	}
	return g, g.runUntil("halted", func(state *backend.Portable) bool { return state.Activity == backend.Halted })
}

func (g *guest) halt() error {
	if err := g.FreezeTime(); err != nil {
		return err
	}
	return roundTrip(g.vps[0], backend.Halted)
}

func (g *guest) interrupt() error {
	idle := g.start(0, moment+g.diagnosis.patience)
	time.Sleep(moment)
	sent := g.SendMSI(backend.MSI{Address: apicAddress, Data: testVector})
	if _, err := idle.until(portInterrupt); err != nil {
		return errors.Join(sent, fmt.Errorf("waiting for the interrupt handler: %w", err))
	}
	return sent
}

// wakeAfter has prepare leave an interrupt pending in a halted clone whose time is frozen, and waits for its handler.
func (d *diagnosis) wakeAfter(prepare func(clone *guest) error) error {
	g, err := d.idleGuest()
	if err != nil {
		return err
	}
	boundary, err := g.pause()
	if err != nil {
		return err
	}
	clone, err := g.duplicate()
	if err != nil {
		return err
	}
	if err := errors.Join(prepare(clone), clone.resume(boundary)); err != nil {
		return err
	}
	if _, err := clone.start(0, d.patience).until(portInterrupt); err != nil {
		return fmt.Errorf("waiting for the interrupt handler: %w", err)
	}
	return nil
}

func (d *diagnosis) wakeForSaved() error {
	return d.wakeAfter(func(clone *guest) error {
		state, err := clone.vps[0].Save()
		if err != nil {
			return err
		}
		state.Portable.APIC[apicRequested+testVector/32] |= 1 << (testVector % 32)
		return clone.vps[0].Load(state)
	})
}

func (d *diagnosis) wakeForFrozen() error {
	return d.wakeAfter(func(clone *guest) error { return clone.SendMSI(backend.MSI{Address: apicAddress, Data: testVector}) })
}

func (g *guest) startSecondVP() error {
	const secondAPIC, initIPI, startupIPI = 1 << 32, 0x4500, 0x4600
	second := g.start(1, moment+g.diagnosis.patience)
	sent := g.writeMSRs([2]uint64{msrAPICCommand, secondAPIC | initIPI})
	if sent == nil {
		time.Sleep(moment)
		sent = g.writeMSRs([2]uint64{msrAPICCommand, secondAPIC | startupIPI | startupAddress/pageSize})
	}
	if _, err := second.until(portStarted); err != nil {
		return errors.Join(sent, fmt.Errorf("waiting for VP 1's first instruction: %w", err))
	}
	return sent
}

func (d *diagnosis) writePrivately() error {
	file, err := os.CreateTemp("", "clonecheck-mshv-")
	if err != nil {
		return err
	}
	defer file.Close()
	if err := errors.Join(os.Remove(file.Name()), file.Truncate(guestMemory)); err != nil {
		return err
	}
	g, err := d.boot(file)
	if err != nil {
		return err
	}
	// The host has not touched this page, so the driver alone decides whose copy the guest gets.
	const untouched = guestMemory - pageSize
	if _, _, err := g.execute(opStore, operands{backend.RBX: untouched, backend.RCX: devicePattern}); err != nil {
		return err
	}
	stored, err := io.ReadAll(file)
	switch {
	case err != nil:
		return err
	case le.Uint32(g.memory[untouched:]) != devicePattern:
		return errors.New("the guest's write is not in the VMM's mapping")
	case !bytes.Equal(stored, make([]byte, guestMemory)):
		return errors.New("the guest's write reached the file")
	}
	return nil
}
