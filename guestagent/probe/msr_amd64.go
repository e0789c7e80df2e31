package probe

import (
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/x86"
)

// The local APIC's registers go by their x2APIC MSR numbers, whichever mode the APIC is in. See "x2APIC Register
// Address Space" in volume 3 of the SDM.
const (
	apicBase    = 0x1b // IA32_APIC_BASE
	apicFirst   = 0x800
	apicCommand = 0x830 // ICR
	apicSelfIPI = 0x83f
	apicLast    = 0x8ff
)

// MSRRead asks for the registers in some ranges, first and last included, on one VP.
type MSRRead struct {
	VP     int
	Ranges [][2]uint32
}

// ReadMSRs returns the registers whose RDMSR does not raise #GP.
var ReadMSRs = define("read-msrs", func(_ *server, read MSRRead) (map[uint32]uint64, error) {
	values := map[uint32]uint64{}
	return values, withMSRs(read.VP, func(m *msrs) error {
		for _, span := range read.Ranges {
			for index := span[0]; index <= span[1]; index++ {
				if value, ok := m.read(index); ok {
					values[index] = value
				}
			}
		}
		return nil
	})
})

// MSRWrite is values for registers of one VP.
type MSRWrite struct {
	VP     int
	Values map[uint32]uint64
}

// WriteMSRs writes in ascending order, and returns the registers whose WRMSR did not raise #GP. A VMM may
// ignore a write without a fault, so only reading a register back shows that it holds the value.
var WriteMSRs = define("write-msrs", func(_ *server, write MSRWrite) (written []uint32, err error) {
	err = withMSRs(write.VP, func(m *msrs) error {
		for _, index := range slices.Sorted(maps.Keys(write.Values)) {
			if m.write(index, write.Values[index]) {
				written = append(written, index)
			}
		}
		return nil
	})
	return written, err
})

// msrs is the MSRs and the local APIC of the VP that the calling thread is pinned to.
type msrs struct {
	file   *os.File
	x2APIC bool
	// apicPage is the APIC in xAPIC mode. It is nil if the kernel does not let it be mapped.
	apicPage []byte
}

// interrupt reads IA32_EFER through msr(4), whose driver executes the RDMSR on that VP in an IPI.
func interrupt(vp int) error {
	const efer = 0xc0000080
	file, err := os.Open(fmt.Sprintf("/dev/cpu/%d/msr", vp))
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.ReadAt(make([]byte, 8), efer)
	return err
}

// withMSRs runs on the VP itself, which spares the kernel an IPI for each access. See
// https://man7.org/linux/man-pages/man4/msr.4.html.
func withMSRs(vp int, use func(*msrs) error) error {
	file, err := os.OpenFile(fmt.Sprintf("/dev/cpu/%d/msr", vp), os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("%w (the kernel needs CONFIG_X86_MSR)", err)
	}
	defer file.Close()
	return onVP(vp, func() error {
		const x2APICMode, enabled = 1 << 10, 1 << 11 // EXTD and EN in IA32_APIC_BASE
		m := &msrs{file: file}
		base, _ := m.read(apicBase)
		if m.x2APIC = base&x2APICMode != 0; !m.x2APIC && base&enabled != 0 {
			if m.apicPage, err = mapPhysicalPage(int64(base&^0xfff), os.O_SYNC); err == nil {
				defer func() { _ = unix.Munmap(m.apicPage) }()
			}
		}
		return use(m)
	})
}

func mapPhysicalPage(address int64, flags int) ([]byte, error) {
	memory, err := os.OpenFile("/dev/mem", os.O_RDWR|flags, 0)
	if err != nil {
		return nil, err
	}
	defer memory.Close()
	page, err := unix.Mmap(int(memory.Fd()), address, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("mapping %#x of /dev/mem: %w", address, err)
	}
	return page, nil
}

// inXAPIC says that index is an APIC register and no MSR, whatever a VMM would answer for that number.
func (m *msrs) inXAPIC(index uint32) bool {
	return !m.x2APIC && apicFirst <= index && index <= apicLast
}

// xAPICRegister returns nil for a reserved register, since an access to one sets Illegal Register Address
// in the ESR, and raises the APIC's error interrupt.
func (m *msrs) xAPICRegister(index uint32) *byte {
	defined := [][2]uint32{{0x802, 0x803}, {0x808, 0x808}, {0x80a, 0x80a}, {0x80d, 0x828}, {0x830, 0x830}, {0x832, 0x839}, {0x83e, 0x83e}}
	if m.apicPage == nil || !slices.ContainsFunc(defined, func(span [2]uint32) bool { return span[0] <= index && index <= span[1] }) {
		return nil
	}
	return &m.apicPage[(index-apicFirst)*16]
}

func (m *msrs) read(index uint32) (value uint64, ok bool) {
	if m.inXAPIC(index) {
		register := m.xAPICRegister(index)
		if register == nil {
			return 0, false
		}
		return uint64(x86.Load32(register)), true
	}
	var raw [8]byte
	_, err := m.file.ReadAt(raw[:], int64(index))
	return binary.LittleEndian.Uint64(raw[:]), err == nil
}

// write can send an IPI in xAPIC mode only by a shorthand, because it leaves the ICR's high half alone.
func (m *msrs) write(index uint32, value uint64) (ok bool) {
	if !m.inXAPIC(index) {
		_, err := m.file.WriteAt(binary.LittleEndian.AppendUint64(nil, value), int64(index))
		return err == nil
	}
	if index == apicSelfIPI {
		const assertToSelf = 1<<14 | 1<<18 // xAPIC has no SELF IPI register, so use the ICR's shorthand.
		index, value = apicCommand, value|assertToSelf
	}
	register := m.xAPICRegister(index)
	if register != nil {
		x86.Store32(register, uint32(value))
	}
	return register != nil
}
