package mshv

import (
	"context"
	"errors"
	"time"

	"github.com/clonecheck/clonecheck/vmm/backend"
)

// Diagnose checks this host one assumption at a time, with guests of a few instructions, and calls report
// after each step. It ends early after a failed step that all later ones need, or when ctx is done. If
// there is no /dev/mshv, the first step's error wraps backend.ErrAbsent.
func Diagnose(ctx context.Context, report func(step string, err error)) {
	diagnose(ctx, linux{}, report)
}

// check is one step of a diagnosis.
type check struct {
	step string
	run  func(*diagnosis) error
	// essential says that the later steps cannot work without this one.
	essential bool
}

var checks = []check{
	{"open " + devicePath, (*diagnosis).open, true},
	{"create a partition with a local APIC and Hyper-V's features", (*diagnosis).createPartition, true},
	{"read the host's CPUID and clock rates", (*diagnosis).probe, true},
	{"map memory and create two VPs", on(frozen, func(*guest) error { return nil }), true},
	{"save and load a new VP and a never-started one", on(frozen, (*guest).transferState), false},
	{"hold the clocks still while time is frozen", on(frozen, (*guest).holdClocks), false},
	{"write one TSC to every VP, and the reference time", on(frozen, (*guest).writeClocks), true},
	{"run the clocks on from there, at the reported rates", on(frozen, (*guest).runClocks), false},
	{"run a guest that uses an I/O port", on(booted, (*guest).usePort), true},
	{"stop a busy VP with a signal", on(booted, (*guest).kick), true},
	{"emulate memory-mapped I/O", on(booted, (*guest).useMMIO), false},
	{"hide the TSC-deadline timer through CPUID", on(booted, (*guest).readCPUID), false},
	{"drop an interrupt that no APIC accepts", on(booted, (*guest).dropInterrupt), false},
	{"wait in HLT without an exit, and restore a halted VP", on(halted, (*guest).halt), false},
	{"deliver an interrupt to a restored VP", on(halted, (*guest).interrupt), false},
	{"wake a halted clone whose APIC holds an interrupt", (*diagnosis).wakeForSaved, false},
	{"wake a halted clone for an interrupt sent while time was frozen", (*diagnosis).wakeForFrozen, false},
	{"start a second VP with INIT and SIPI", on(withAPIC, (*guest).startSecondVP), false},
	{"stop the APIC's countdown while frozen, and resume it in a clone", on(withAPIC, (*guest).countDown), false},
	{"fire a synthetic timer in a clone whose clocks were advanced", (*diagnosis).fireTimer, false},
	{"keep the reference TSC page monotonic in a clone", (*diagnosis).readTSCPage, false},
	{"keep a clone's writes out of its memory file", (*diagnosis).writePrivately, false},
}

// on returns a step that runs on a new guest from create.
func on(create func(*diagnosis) (*guest, error), step func(*guest) error) func(*diagnosis) error {
	return func(d *diagnosis) error {
		g, err := create(d)
		if err != nil {
			return err
		}
		return step(g)
	}
}

func frozen(d *diagnosis) (*guest, error)   { return d.create(nil) }
func booted(d *diagnosis) (*guest, error)   { return d.boot(nil) }
func withAPIC(d *diagnosis) (*guest, error) { return d.bootWithAPIC() }
func halted(d *diagnosis) (*guest, error)   { return d.idleClone(0) }

// defaultPatience bounds each wait for a guest, which needs microseconds.
const defaultPatience = 5 * time.Second

type diagnosis struct {
	ctx        context.Context
	driver     driver
	patience   time.Duration
	hypervisor *hypervisor
	// guests belong to the current step.
	guests []*guest
}

func diagnose(ctx context.Context, device driver, report func(step string, err error)) {
	d := &diagnosis{ctx: ctx, driver: device, patience: defaultPatience}
	defer d.close()
	for _, c := range checks {
		err := d.run(c)
		report(c.step, err)
		if err != nil && (c.essential || ctx.Err() != nil) {
			return
		}
	}
}

func (d *diagnosis) run(c check) error {
	if d.ctx.Err() != nil {
		return context.Cause(d.ctx)
	}
	err := c.run(d)
	return errors.Join(err, d.freeGuests())
}

func (d *diagnosis) freeGuests() (err error) {
	for _, g := range d.guests {
		err = errors.Join(err, g.close())
	}
	d.guests = nil
	return err
}

func (d *diagnosis) close() {
	if d.hypervisor != nil {
		_ = d.hypervisor.Close() // Closing the device itself frees nothing in the driver.
	}
}

func (d *diagnosis) open() (err error) {
	d.hypervisor, err = openDevice(d.driver)
	return err
}

func (d *diagnosis) createPartition() error {
	p, err := d.hypervisor.newPartition(backend.Config{VPs: 1})
	if err != nil {
		return err
	}
	return p.Close()
}

func (d *diagnosis) probe() error {
	_, err := d.hypervisor.Host()
	return err
}
