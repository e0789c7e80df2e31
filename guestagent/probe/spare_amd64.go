package probe

import (
	"encoding/binary"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/cpulist"
	"github.com/clonecheck/clonecheck/guestagent/internal/x86"
)

// A spare VP is one that Linux has never started. The probe starts it on a program of its own, which gives a
// case ring 0 under any VMM, without a kernel module. The guest must have two VPs, with only VP 0 online.

// Values for VP 0's ICR, with the shorthand "all excluding self". See "Interrupt Command Register" and
// "MP Initialization" in volume 3 of the SDM.
const (
	nmiCommand     = 0xc4400
	initCommand    = 0xc4500
	startupCommand = 0xc4600
)

// SpareVP is what the spare VP's program has recorded.
type SpareVP struct {
	// Halts counts the times that it has come to its HLT, and Wakes the times that it left it without an NMI.
	Halts, Wakes int
	// NMIs counts the entries to its NMI handler.
	NMIs int
	// Registers is what the handler last read, by name.
	Registers map[string]uint32
}

// StartSpareVP sends INIT and a SIPI to the spare VP, and returns the patterns that its program loads.
var StartSpareVP = define("start-spare-vp", func(*server, None) (map[string]uint32, error) {
	if online, err := cpulist.Online(); err != nil || len(online) != 1 {
		return nil, errors.Join(err, errors.New("only VP 0 may be online, because every other VP is reset"))
	}
	if err := withSparePage(func(page []byte) { copy(page, spareProgram()) }); err != nil {
		return nil, err
	}
	// The customary second SIPI is left out, because under KVM it would end the program's first halt.
	for _, command := range []uint64{initCommand, startupCommand | spareAddress>>12} {
		if err := commandSpareVP(command); err != nil {
			return nil, err
		}
		time.Sleep(10 * time.Millisecond)
	}
	patterns := map[string]uint32{}
	for _, register := range spareRegisters {
		patterns[register.name] = register.pattern
	}
	return patterns, nil
})

// SendNMI sends an NMI to the spare VP.
var SendNMI = define("send-nmi", func(*server, None) (None, error) { return None{}, commandSpareVP(nmiCommand) })

// HoldNMIHandler sets whether the spare VP stays in its NMI handler, where NMIs are blocked until IRET.
var HoldNMIHandler = define("hold-nmi-handler", func(_ *server, hold bool) (None, error) {
	var word uint32
	if hold {
		word = 1
	}
	return None{}, withSparePage(func(page []byte) { x86.Store32(&page[spareHold], word) })
})

// ReadSpareVP returns the program's record, without disturbing the VP.
var ReadSpareVP = define("read-spare-vp", func(*server, None) (spare SpareVP, err error) {
	err = withSparePage(func(page []byte) {
		count := func(offset int) int { return int(x86.Load32(&page[offset])) }
		spare = SpareVP{Halts: count(spareHalts), Wakes: count(spareWakes), NMIs: count(spareNMIs), Registers: map[string]uint32{}}
		for i, register := range spareRegisters {
			spare.Registers[register.name] = binary.LittleEndian.Uint32(page[spareReadings+4*i:])
		}
	})
	return spare, err
})

func withSparePage(use func(page []byte)) error {
	page, err := mapPhysicalPage(spareAddress, 0)
	if err != nil {
		return err
	}
	use(page)
	return unix.Munmap(page)
}

func commandSpareVP(command uint64) error {
	return withMSRs(0, func(m *msrs) error {
		if !m.write(apicCommand, command) {
			return errors.New("the kernel does not let user space write to the APIC")
		}
		return nil
	})
}
