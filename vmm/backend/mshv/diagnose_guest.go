package mshv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/internal/ring0"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

// The layout of a diagnostic guest.
const (
	guestVPs    = 2
	guestMemory = 2 << 20

	codeAddress    = ring0.End
	handlerAddress = codeAddress + pageSize
	startupAddress = handlerAddress + pageSize
	dataAddress    = startupAddress + pageSize
	stackAddress   = dataAddress + 2*pageSize
	deviceAddress  = 0x400124

	// A write to one of these ports ends a run.
	portDone      = 0xe0
	portInterrupt = 0xe1
	portStarted   = 0xe2

	testVector = 0x40
)

// The guest's instructions.
const (
	opOut    = "\xe6" // followed by the port
	opSpin   = "\xeb\xfe"
	opIdle   = "\xfb\xf4\xeb\xfd" // sti; hlt; jmp to the hlt
	opEcho   = "\xed\xef"         // in eax, dx; out dx, eax
	opLoad32 = "\x8b\x03"         // mov eax, [rbx]
	opLoad64 = "\x48\x8b\x03"     // mov rax, [rbx]
	opStore  = "\x89\x0b"         // mov [rbx], ecx
	opCPUID  = "\x0f\xa2"
	opWRMSR  = "\x0f\x30"
	opRDTSC  = "\x0f\x31"
	opRDMSR  = "\x0f\x32"
)

// startTime is far from zero, so that a clock which starts again shows.
var startTime = contract.Time{TSC: 1 << 44, Reference: time.Hour}

// guest is a VM whose first VP runs one snippet at a time.
type guest struct {
	*partition
	diagnosis *diagnosis
	memory    []byte
	// running counts calls of Run, and stuck says that one would not return.
	running sync.WaitGroup
	stuck   bool
}

// create makes a frozen VM. Its memory is zero, or a private mapping of file.
func (d *diagnosis) create(file *os.File) (*guest, error) {
	host, err := d.hypervisor.Host()
	if err != nil {
		return nil, err
	}
	fd, flags := -1, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS
	if file != nil {
		fd, flags = int(file.Fd()), unix.MAP_PRIVATE
	}
	g := &guest{diagnosis: d}
	if g.memory, err = unix.Mmap(fd, 0, guestMemory, unix.PROT_READ|unix.PROT_WRITE, flags); err != nil {
		return nil, fmt.Errorf("allocating guest memory: %w", err)
	}
	if g.partition, err = d.hypervisor.newGuestPartition(backend.Config{CPU: host.CPU, VPs: guestVPs}); err != nil {
		return nil, errors.Join(err, unix.Munmap(g.memory))
	}
	d.guests = append(d.guests, g)
	if err := g.MapMemory(0, g.memory); err != nil {
		return nil, err
	}
	for index := range guestVPs {
		if _, err := g.NewVP(index); err != nil {
			return nil, fmt.Errorf("VP %d: %w", index, err)
		}
	}
	return g, nil
}

func (g *guest) close() error {
	free := func() error {
		g.running.Wait()
		return errors.Join(g.Close(), unix.Munmap(g.memory))
	}
	if g.stuck {
		go func() { _ = free() }() // The step has failed already.
		return nil
	}
	return free()
}

// boot makes a VM in long mode whose clocks run.
func (d *diagnosis) boot(file *os.File) (*guest, error) {
	g, err := d.create(file)
	if err != nil {
		return nil, err
	}
	ring0.WriteTables(g.memory)
	ring0.SetHandler(g.memory, testVector, handlerAddress)
	copy(g.memory[handlerAddress:], endWith(portInterrupt))
	copy(g.memory[startupAddress:], endWith(portStarted))

	state, err := g.vps[0].Save()
	if err != nil {
		return nil, err
	}
	ring0.Enter(&state.Portable, 0, codeAddress, stackAddress)
	if err := g.vps[0].Load(state); err != nil {
		return nil, err
	}
	return g, g.resume(startTime)
}

func endWith(port byte) string { return opOut + string([]byte{port}) + opSpin }

// setClocks follows the order of a restore, up to the thaw.
func (g *guest) setClocks(t contract.Time) error {
	for _, v := range g.vps {
		if err := v.SetTSCBase(t.TSC); err != nil {
			return err
		}
	}
	for _, v := range g.vps {
		got, err := v.TSCBase()
		if err != nil {
			return err
		}
		if got != t.TSC {
			return fmt.Errorf("the frozen TSC of VP %d reads %#x after a write of %#x", v.index, got, t.TSC)
		}
	}
	return g.SetReferenceTime(t)
}

func (g *guest) resume(t contract.Time) error {
	if err := g.setClocks(t); err != nil {
		return err
	}
	return g.ThawTime()
}

func (g *guest) pause() (contract.Time, error) {
	if err := g.FreezeTime(); err != nil {
		return contract.Time{}, err
	}
	return g.Time()
}

// clone pauses g and returns a running copy, whose clocks are ahead by advance.
func (g *guest) clone(advance time.Duration) (*guest, error) {
	boundary, err := g.pause()
	if err != nil {
		return nil, err
	}
	target, err := contract.Advance.Resume(boundary, advance, g.config.CPU.TSCKilohertz)
	if err != nil {
		return nil, err
	}
	clone, err := g.duplicate()
	if err != nil {
		return nil, err
	}
	return clone, clone.resume(target)
}

// duplicate copies the memory and the VPs of a paused guest into a frozen one.
func (g *guest) duplicate() (*guest, error) {
	clone, err := g.diagnosis.create(nil)
	if err != nil {
		return nil, err
	}
	copy(clone.memory, g.memory)
	for index, v := range g.vps {
		state, err := v.Save()
		if err == nil {
			err = clone.vps[index].Load(state)
		}
		if err != nil {
			return nil, fmt.Errorf("VP %d: %w", index, err)
		}
	}
	return clone, nil
}

// operands is RAX, RCX, RDX and RBX, indexed by backend.Register.
type operands [4]uint64

// point aims the first VP at code, with interrupts off.
func (g *guest) point(code string, in operands) error {
	copy(g.memory[codeAddress:], code+endWith(portDone))
	list := []assignment{assign(regRIP, codeAddress), assign(regRFLAGS, 2), assign(regRAX+register(backend.RSP), stackAddress)}
	for i, operand := range in {
		list = append(list, assign(regRAX+register(i), operand))
	}
	return g.vps[0].set(list...)
}

// execute runs code to its end.
func (g *guest) execute(code string, in operands) (out operands, bus *recorder, err error) {
	if err := g.point(code, in); err != nil {
		return out, nil, err
	}
	if bus, err = g.start(0, g.diagnosis.patience).until(portDone); err != nil {
		return out, nil, err
	}
	values, err := g.vps[0].get(regRAX, regRAX+1, regRAX+2, regRAX+3)
	for i, got := range values {
		out[i] = got[0]
	}
	return out, bus, err
}

// writeMSRs has the guest write pairs of an index and a value.
func (g *guest) writeMSRs(pairs ...[2]uint64) error {
	for _, pair := range pairs {
		in := operands{backend.RCX: pair[0], backend.RAX: pair[1] & 0xffffffff, backend.RDX: pair[1] >> 32}
		if _, _, err := g.execute(opWRMSR, in); err != nil {
			return fmt.Errorf("the guest's write of %#x to MSR %#x: %w", pair[1], pair[0], err)
		}
	}
	return nil
}

// readWide runs RDMSR or RDTSC.
func (g *guest) readWide(code string, index uint64) (uint64, error) {
	out, _, err := g.execute(code, operands{backend.RCX: index})
	return out[backend.RDX]<<32 | out[backend.RAX], err
}

// run is one call of Run.
type run struct {
	guest  *guest
	ctx    context.Context
	bus    *recorder
	result chan error
}

// start runs a VP until it writes to a port that ends the run, or for limit.
func (g *guest) start(index int, limit time.Duration) *run {
	ctx, stop := context.WithTimeout(g.diagnosis.ctx, limit)
	r := &run{guest: g, ctx: ctx, bus: &recorder{stop: stop}, result: make(chan error, 1)}
	g.running.Go(func() {
		defer stop()
		r.result <- g.vps[index].Run(ctx, r.bus)
	})
	return r
}

func (r *run) wait() error {
	<-r.ctx.Done()
	select {
	case err := <-r.result:
		return errors.Join(err, context.Cause(r.guest.diagnosis.ctx))
	case <-time.After(r.guest.diagnosis.patience):
		r.guest.stuck = true
		return errors.New("signals do not bring the VP out of MSHV_RUN_VP")
	}
}

func (r *run) until(port uint16) (*recorder, error) {
	if err := r.wait(); err != nil {
		return nil, err
	}
	if r.bus.endedBy != port {
		return nil, errors.New("the guest did not get there in time")
	}
	return r.bus, nil
}

// devicePattern is what every read of a device gives.
const devicePattern = 0x5aa5c33c

// recorder is a backend.Bus that notes accesses.
type recorder struct {
	stop     func()
	endedBy  uint16
	accesses []string
}

func (r *recorder) note(kind string, address uint64, data []byte) error {
	const limit = 8
	if r.accesses = append(r.accesses, fmt.Sprintf("%s %#x: %x", kind, address, data)); len(r.accesses) > limit {
		return fmt.Errorf("the guest repeats its accesses: %q", r.accesses)
	}
	return nil
}

func (r *recorder) ReadPort(port uint16, data []byte) error {
	copy(data, le.AppendUint64(nil, devicePattern))
	return r.note("in", uint64(port), data)
}

func (r *recorder) WritePort(port uint16, data []byte) error {
	if port >= portDone && port <= portStarted {
		r.endedBy = port
		r.stop()
		return nil
	}
	return r.note("out", uint64(port), data)
}

func (r *recorder) ReadMemory(address uint64, data []byte) error {
	copy(data, le.AppendUint64(nil, devicePattern))
	return r.note("load", address, data)
}

func (r *recorder) WriteMemory(address uint64, data []byte) error {
	return r.note("store", address, data)
}
