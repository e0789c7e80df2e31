package probe

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/arm64"
	"github.com/clonecheck/clonecheck/guestagent/internal/devmem"
	"github.com/clonecheck/clonecheck/internal/lazy"
)

// vpMarks is one VP's redistributor, and its perf events by name.
type vpMarks struct {
	redistributor []byte
	events        map[string]int
}

// Offsets in a GICv3 redistributor. See https://developer.arm.com/documentation/ihi0069/latest.
const (
	redistributorBytes = 0x20000
	priorities         = 0x10400
	// sparePriorities are those of SGIs 8 to 11, which Linux does not use.
	sparePriorities = priorities + 8
)

var redistributorRegisters = map[string]int{
	"GICR_CTLR": 0, "GICR_TYPER": 8, "GICR_PROPBASER": 0x70, "GICR_PENDBASER": 0x78, "GICR_IGROUPR0": 0x10080, "GICR_ISENABLER0": 0x10100,
	"GICR_IPRIORITYR0": priorities, "GICR_IPRIORITYR2": sparePriorities, "GICR_IPRIORITYR6": priorities + 24, "GICR_ICFGR1": 0x10c04,
}

// The names of the debug registers' readings, each of which is 1 if an access hits.
const (
	Breakpoint = "breakpoint"
	Watchpoint = "watchpoint"
)

// SpareSGIs names the enable bits of SGIs 8 to 15, which Linux never sends.
const SpareSGIs = "the enables of SGIs 8 to 15"

var redistributorRange = lazy.Regexp(`(?m)^ *([0-9a-f]+)-[0-9a-f]+ : GICR$`)

// MarkSystem gives each of the first VPs a breakpoint, a watchpoint and interrupt priorities of its own. The perf events
// belong to the VP and not to a thread, so Linux never loads the registers again.
var MarkSystem = define("mark-system", func(s *server, vps int) (None, error) {
	ranges, err := os.ReadFile("/proc/iomem")
	found := redistributorRange().FindSubmatch(ranges)
	if found == nil {
		return None{}, errors.Join(errors.New("the guest has no GICv3 redistributor"), err)
	}
	first, _ := strconv.ParseUint(string(found[1]), 16, 64)
	code, data := arm64.Touch()
	for vp := range min(vps, arm64.Targets) {
		marks := vpMarks{events: map[string]int{}}
		if marks.redistributor, err = devmem.MapWritable(first+uint64(vp)*redistributorBytes, redistributorBytes); err != nil {
			return None{}, err
		}
		arm64.Store32(&marks.redistributor[sparePriorities], 0x40302010+uint32(vp)*0x10101010)
		const onWrite, onExecution = 2, 4 // HW_BREAKPOINT_W and HW_BREAKPOINT_X
		for name, attr := range map[string]unix.PerfEventAttr{
			Breakpoint: {Bp_type: onExecution, Ext1: code + 4*uint64(vp), Ext2: 4},
			Watchpoint: {Bp_type: onWrite, Ext1: data + 8*uint64(vp), Ext2: 8},
		} {
			attr.Type, attr.Size, attr.Bits = unix.PERF_TYPE_BREAKPOINT, unix.PERF_ATTR_SIZE_VER1, unix.PerfBitPinned|unix.PerfBitExcludeKernel
			if marks.events[name], err = unix.PerfEventOpen(&attr, -1, vp, -1, unix.PERF_FLAG_FD_CLOEXEC); err != nil {
				return None{}, fmt.Errorf("setting a %s on VP %d: %w", name, vp, err)
			}
		}
		s.marks = append(s.marks, marks)
	}
	return None{}, nil
})

// ReadSystem returns a marked VP's redistributor registers by name, and tries its debug registers, which only EL1 can read.
var ReadSystem = define("read-system", func(s *server, vp int) (map[string]uint64, error) {
	if vp < 0 || vp >= len(s.marks) {
		return nil, fmt.Errorf("VP %d was not marked", vp)
	}
	marks, values := s.marks[vp], map[string]uint64{}
	for name, offset := range redistributorRegisters {
		values[name] = uint64(arm64.Load32(&marks.redistributor[offset]))
	}
	values[SpareSGIs], values["GICR_ISENABLER0"] = values["GICR_ISENABLER0"]&0xff00, values["GICR_ISENABLER0"]&^0xff00
	return values, onVP(vp, func() error {
		for name, event := range marks.events {
			var before, after [8]byte
			err := readFully(event, before[:])
			arm64.Touch()
			if err := errors.Join(err, readFully(event, after[:])); err != nil {
				return err
			}
			// An interrupt before the instruction is stepped over makes it hit again.
			values[name] = min(1, binary.LittleEndian.Uint64(after[:])-binary.LittleEndian.Uint64(before[:]))
		}
		return nil
	})
})
