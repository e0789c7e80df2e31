// Package model imitates /dev/mshv and the hypervisor behind it, for tests only. It reads the real bytes
// of each ioctl by their documented offsets and shares no definition with the backend. Where the sources
// leave a doubt, it takes the reading that is hardest on its caller. It proves nothing about hardware.
package model

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

var le = binary.LittleEndian

const page = 4096

// Call is one ioctl.
type Call struct {
	// Name is the ioctl's without MSHV_, or the hypercall's for MSHV_ROOT_HVCALL.
	Name      string
	Hypercall bool
	// VP is the VP whose descriptor was used, or -1.
	VP int
	// Reps is the number of elements in a rep hypercall.
	Reps int
}

// Fault is a way for a call to fail.
type Fault int

// The faults. A call that cannot fail in the way asked for gets DriverError.
const (
	NoFault Fault = iota
	// DriverError is EIO with nothing done.
	DriverError
	// HypervisorError is a hypercall's status of "operation failed".
	HypervisorError
	// ShortCount is a rep hypercall that leaves out its last element, and succeeds.
	ShortCount
	// OutOfMemory is EAGAIN.
	OutOfMemory
)

// Driver is one host. It is safe for concurrent use.
type Driver struct {
	mu         sync.Mutex
	defects    map[Defect]bool
	inject     func(Call) Fault
	files      map[int]file
	nextFD     int
	violations []string
	executed   uint64
	// hypercalls and creations count attempts, some of which are answered with "try again".
	hypercalls, creations int
}

// file is what a descriptor refers to. The device has neither field, and a VP has both.
type file struct {
	partition *partition
	vp        *vp
}

// New returns a host with the given defects.
func New(defects ...Defect) *Driver {
	// The numbers are far above any real descriptor's, so that a stray system call on one fails.
	d := &Driver{files: map[int]file{}, nextFD: 1 << 28}
	d.SetDefects(defects...)
	return d
}

// SetDefects replaces the host's defects.
func (d *Driver) SetDefects(defects ...Defect) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.defects = map[Defect]bool{}
	for _, defect := range defects {
		d.defects[defect] = true
	}
}

// Inject has choose decide the fate of each later call, one at a time. It does not see those that the
// model itself answers with "try again". Nil ends that.
func (d *Driver) Inject(choose func(Call) Fault) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.inject = choose
}

// Violations returns each rule that the caller has broken.
func (d *Driver) Violations() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.violations)
}

// Descriptors returns those that are open.
func (d *Driver) Descriptors() []int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Sorted(maps.Keys(d.files))
}

// Executed counts the instructions of all VPs so far.
func (d *Driver) Executed() uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.executed
}

// Running counts the VPs that are inside MSHV_RUN_VP.
func (d *Driver) Running() (count int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, f := range d.files {
		if f.vp != nil && f.vp.running {
			count++
		}
	}
	return count
}

// violate records a broken rule, and returns the error that the driver gives for most of them.
func (d *Driver) violate(format string, args ...any) error {
	d.violations = append(d.violations, fmt.Sprintf(format, args...))
	return unix.EINVAL
}

func (d *Driver) install(f file) int {
	d.nextFD++
	d.files[d.nextFD] = f
	return d.nextFD
}

// Open opens the device.
func (d *Driver) Open(path string) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case path != "/dev/mshv" || d.defects[NoDevice]:
		return -1, unix.ENOENT
	case d.defects[RootOnly]:
		return -1, unix.EACCES
	}
	return d.install(file{}), nil
}

// Close closes a descriptor.
func (d *Driver) Close(fd int) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	f, open := d.files[fd]
	switch {
	case !open:
		return d.violate("descriptor %d is closed twice", fd)
	case f.vp != nil && f.vp.running:
		return d.violate("VP %d is closed while it runs", f.vp.index)
	case f.partition != nil:
		for _, r := range f.partition.regions {
			if userMemory(r.host, len(r.bytes)) == nil {
				_ = d.violate("guest memory was freed before its partition")
			}
		}
	}
	delete(d.files, fd)
	return nil
}

// requests has each ioctl's name, the kinds of descriptor that take it, and how it is served.
var requests = map[uint32]struct {
	name, on string
	serve    func(*Driver, file, []byte) (int, error)
}{
	0x4010b800: {"CREATE_PARTITION", "d", (*Driver).createPartition},
	0x0000b800: {"INITIALIZE_PARTITION", "p", (*Driver).initialize},
	0x4004b801: {"CREATE_VP", "p", (*Driver).createVP},
	0x4020b802: {"SET_GUEST_MEMORY", "p", (*Driver).setMemory},
	0xc020b807: {"ROOT_HVCALL", "pv", nil},
	0x8100b800: {"RUN_VP", "v", (*Driver).run},
	0xc010b801: {"GET_VP_STATE", "v", (*Driver).getState},
	0xc010b802: {"SET_VP_STATE", "v", (*Driver).setState},
}

// Ioctl serves one request. arg is the memory that the ioctl's argument points to.
func (d *Driver) Ioctl(fd int, number uint32, arg []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f, open := d.files[fd]
	if !open {
		return 0, unix.EBADF
	}
	request := requests[number]
	kind, call := byte('d'), Call{Name: request.name, VP: -1}
	if f.vp != nil {
		kind, call.VP = 'v', f.vp.index
	} else if f.partition != nil {
		kind = 'p'
	}
	switch size := int(number >> 16 & 0x3fff); {
	case !slices.Contains([]byte(request.on), kind):
		_ = d.violate("ioctl %#x on the wrong descriptor", number)
		return 0, unix.ENOTTY
	case len(arg) != size:
		return 0, d.violate("%s has %d bytes instead of %d", call.Name, len(arg), size)
	case f.vp != nil && f.vp.running:
		return 0, d.violate("%s would block on the lock of VP %d, which runs", call.Name, call.VP)
	case request.serve == nil:
		return 0, d.passThrough(f, call, arg)
	case kind == 'd':
		if d.creations++; d.creations%2 == 1 {
			return 0, unix.EINTR
		}
	}
	switch d.fault(call) {
	case NoFault:
		return request.serve(d, f, arg)
	case OutOfMemory:
		return 0, unix.EAGAIN
	default:
		return 0, unix.EIO
	}
}

func (d *Driver) fault(call Call) Fault {
	if d.inject == nil {
		return NoFault
	}
	return d.inject(call)
}

func zero(data []byte) bool { return !slices.ContainsFunc(data, func(b byte) bool { return b != 0 }) }
