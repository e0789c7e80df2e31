package mmio

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/arch/x86/x86asm"

	"github.com/clonecheck/clonecheck/guestagent"
	"github.com/clonecheck/clonecheck/harness/lab/labtest"
	"github.com/clonecheck/clonecheck/initramfs"
	"github.com/clonecheck/clonecheck/initramfs/early"
	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm"
)

const guestRole = "mmio-guest"

// TestMain is also the guest's first process, which only a guest's kernel command line can make it.
func TestMain(m *testing.M) {
	if early.Role() == guestRole {
		err := early.Setup()
		if err == nil {
			err = guestagent.Run(guestagent.Options{Workload: []string{"/init", "workload"}})
		}
		fmt.Println(err)
		early.PowerOff()
	}
	if len(os.Args) == 2 && os.Args[1] == "workload" {
		time.Sleep(time.Hour)
		return
	}
	labtest.MainOnHost(m)
}

// TestDecoderAgreesWithKVM boots Linux, snapshots it and repairs a clone, with the agent on vsock.
func TestDecoderAgreesWithKVM(t *testing.T) {
	labtest.Run(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
		defer cancel()
		image, dir := initramfs.New(), t.TempDir()
		require.NoError(t, image.AddProgram("/init", "/proc/self/exe"))
		require.NoError(t, image.AddModules(labtest.GuestModules(t)))
		_, err := image.WriteFile(t.Context(), filepath.Join(dir, "initramfs"))
		require.NoError(t, err)

		hypervisor, err := kvm.Open()
		require.NoError(t, err)
		defer hypervisor.Close()
		o := &observer{Backend: hypervisor, tally: map[string]int{}, forms: map[string]bool{}}
		options := vmm.Options{Console: os.Stderr}
		source, err := vmm.Boot(ctx, o, vmm.BootConfig{
			Options: options, Kernel: labtest.Kernel(t).ELF, Initramfs: filepath.Join(dir, "initramfs"), MemoryMiB: 192, VPs: 2,
			Cmdline: "quiet panic=-1 mitigations=off cryptomgr.notests no_timer_check clonecheck.agent clonecheck.role=" + guestRole,
		})
		require.NoError(t, err)
		defer source.Close()
		saved := filepath.Join(dir, "snapshot")
		require.NoError(t, source.Snapshot(ctx, saved, vmm.SnapshotOptions{StayPaused: true}))
		o.review(t, "boot", "load 0xfec00000", "store 0xfec00000", "load 0xd0000000", "store 0xd0000000")

		clone, _, err := vmm.Restore(ctx, o, saved, vmm.RestoreConfig{Options: options})
		require.NoError(t, err)
		require.NoError(t, clone.Close())
		o.review(t, "restore", "load 0xd0000000", "store 0xd0000000")
	})
}

// observer wraps KVM, whose own emulator says what each MMIO instruction did, and holds the decoder to it.
type observer struct {
	backend.Backend
	mu     sync.Mutex
	tally  map[string]int
	forms  map[string]bool
	errors []error
}

func (o *observer) NewPartition(config backend.Config) (backend.Partition, error) {
	p, err := o.Backend.NewPartition(config)
	return &observedPartition{Partition: p, observer: o}, err
}

type observedPartition struct {
	backend.Partition
	observer *observer
	// ram is the one region of a small guest.
	ram []byte
}

func (p *observedPartition) MapMemory(address uint64, memory []byte) error {
	if address == 0 {
		p.ram = memory
	}
	return p.Partition.MapMemory(address, memory)
}

func (p *observedPartition) NewVP(index int) (backend.VP, error) {
	v, err := p.Partition.NewVP(index)
	return &observedVP{VP: v, partition: p}, err
}

// read returns the guest's bytes at a linear address, up to the first that is not mapped.
func (p *observedPartition) read(control backend.Control, linear uint64, size int) (data []byte) {
	const frame, large, fiveLevels = 0x000ffffffffff000, 0x80, 1 << 12
	for ; len(data) < size; linear++ {
		entry, shift := control.CR3, 48
		if control.CR4&fiveLevels != 0 {
			shift = 57
		}
		for leaf := false; !leaf; leaf = shift == 12 || entry&large != 0 {
			shift -= 9
			if entry = binary.LittleEndian.Uint64(p.ram[entry&frame+linear>>shift&511*8:]); entry&1 == 0 {
				return data
			}
		}
		offset := uint64(1)<<shift - 1
		data = append(data, p.ram[entry&frame&^offset|linear&offset])
	}
	return data
}

type observedVP struct {
	backend.VP
	partition *observedPartition
}

// exit is one MMIO exit, and the bus that catches it.
type exit struct {
	backend.Bus
	vp   backend.VP
	stop func()

	address uint64
	store   bool
	data    []byte
	// during is the VP at the exit. KVM has finished a store by then, but not a load.
	during *backend.VPState
}

func (e *exit) note(address uint64, store bool, data []byte) (err error) {
	e.stop()
	if e.during != nil {
		return errors.New("one instruction made two accesses")
	}
	e.address, e.store, e.data = address, store, bytes.Clone(data)
	e.during, err = e.vp.Save()
	return err
}

func (e *exit) ReadMemory(address uint64, data []byte) error {
	err := e.Bus.ReadMemory(address, data)
	return errors.Join(err, e.note(address, false, data))
}

func (e *exit) WriteMemory(address uint64, data []byte) error {
	return errors.Join(e.note(address, true, data), e.Bus.WriteMemory(address, data))
}

// Run stops at each MMIO exit, which makes KVM finish the instruction and go no further.
func (v *observedVP) Run(ctx context.Context, bus backend.Bus) error {
	for {
		step, stop := context.WithCancel(ctx)
		e := &exit{Bus: bus, vp: v.VP, stop: stop}
		err := v.VP.Run(step, e)
		stop()
		if err != nil || e.during == nil {
			return err
		}
		after, err := v.Save()
		if err != nil {
			return err
		}
		v.compare(e, &after.Portable)
	}
}

// startOfPrevious finds the instruction that ends at RIP, without Decode. x86 code falls into step within
// a few instructions, so most sweeps from further back agree on it.
func (p *observedPartition) startOfPrevious(state *backend.Portable) uint64 {
	var code []byte
	reach := 96
	// A module's first function has nothing mapped before it.
	for ; ; reach-- {
		if code = p.read(state.Control, state.General.RIP-uint64(reach), reach); len(code) == reach {
			break
		}
	}
	var votes [MaxLength + 1]int
	for from := range len(code) / 2 {
		length := 0
		for ; from < len(code); from += length {
			inst, err := x86asm.Decode(append(code[from:len(code):len(code)], make([]byte, MaxLength)...), 64)
			if length = inst.Len; err != nil {
				length = 1
			}
		}
		if from == reach {
			votes[length]++
		}
	}
	best := 0
	for length := range votes {
		if votes[length] > votes[best] {
			best = length
		}
	}
	return state.General.RIP - uint64(best)
}

func (v *observedVP) compare(e *exit, after *backend.Portable) {
	before := e.during.Portable.General
	if e.store {
		before.RIP = v.partition.startOfPrevious(after)
	}
	code := v.partition.read(after.Control, before.RIP, MaxLength)
	data := binary.LittleEndian.Uint64(append(e.data, make([]byte, 8)...))
	i, err := Decode(code, 64)
	if err == nil {
		want := before
		want.RIP += uint64(i.Length)
		// A fault may set the resume flag, and an instruction that completes clears it.
		const resumeFlag = 1 << 16
		want.RFLAGS &^= resumeFlag
		operand := &want.Registers[i.Register]
		if !i.Store {
			*operand = i.Loaded(*operand, data)
		}
		if i.Store != e.store || i.Size != len(e.data) || want != after.General || i.Store && i.Stored(*operand) != data {
			err = fmt.Errorf("the decoder has %+v and %x; KVM moved [% x] and has %x", i, want, e.data, after.General)
		}
		if address := i.Address(before, after.Segments); (address-e.address)%4096 != 0 {
			err = fmt.Errorf("the decoder has the address %#x, and KVM %#x", address, e.address)
		}
	}

	o := v.partition.observer
	o.mu.Lock()
	defer o.mu.Unlock()
	if err != nil {
		o.errors = append(o.errors, fmt.Errorf("[% x] at %#x: %w", code, before.RIP, err))
	}
	o.forms[string(code[:i.Length])] = true
	o.tally[fmt.Sprintf("%s %#x", map[bool]string{false: "load", true: "store"}[e.store], e.address&^0xfff)]++
}

// review requires that the decoder agreed since the last review, on exits that include the given kinds.
func (o *observer) review(t *testing.T, stage string, kinds ...string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	t.Logf("%s: exits %v; %d encodings so far", stage, o.tally, len(o.forms))
	require.NoError(t, errors.Join(o.errors[:min(len(o.errors), 5)]...), "%d disagreements", len(o.errors))
	for _, kind := range kinds {
		assert.Positive(t, o.tally[kind], "%s had no %s", stage, kind)
	}
	clear(o.tally)
}
