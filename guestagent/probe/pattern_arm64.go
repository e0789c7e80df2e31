package probe

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/arm64"
	"github.com/clonecheck/clonecheck/guestagent/internal/cpulist"
)

// PatternPlan says which VPs get a register pattern. They must be in isolcpus=, so that no other program runs there.
// Linux then leaves the vector registers loaded, even while a thread of its own runs.
type PatternPlan struct {
	// Busy VPs spin until ReadPatterns. Halted ones sleep in a system call, which discards what SVE adds.
	Busy, Halted []int
}

type patternRun struct {
	holdings map[int]*arm64.Holding
	wake     [2]int
	wait     func() ([]PatternResult, error)
}

// HoldPatterns returns once each VP holds its pattern. Until ReadPatterns, no operation may stop Go's world.
var HoldPatterns = define("hold-patterns", func(s *server, plan PatternPlan) (None, error) {
	vps, run := slices.Concat(plan.Busy, plan.Halted), &patternRun{holdings: map[int]*arm64.Holding{}}
	isolated, err := cpulist.Parse(readLine("/sys/devices/system/cpu/isolated"))
	if err != nil || slices.ContainsFunc(vps, func(vp int) bool { return !slices.Contains(isolated, vp) }) {
		return None{}, errors.Join(fmt.Errorf("the VPs %v are not all isolated", vps), err)
	}
	if err := unix.Pipe2(run.wake[:], unix.O_CLOEXEC); err != nil {
		return None{}, err
	}
	for _, vp := range vps {
		holding := &arm64.Holding{Pattern: new(arm64.State), Taken: new(arm64.State), Stored: new(arm64.State), SleepFD: -1}
		if run.holdings[vp] = holding; slices.Contains(plan.Halted, vp) {
			holding.SleepFD = int64(run.wake[0])
		}
	}
	debug.SetGCPercent(-1)
	run.wait = startOnEach(vps, func(vp int) (PatternResult, error) {
		defer atomic.StoreUint32(&run.holdings[vp].Ready, 1) // ReadPatterns has the error.
		return holdPattern(vp, run.holdings[vp])
	})
	for _, holding := range run.holdings {
		for atomic.LoadUint32(&holding.Ready) == 0 {
			sleepOnVP(10 * time.Millisecond)
		}
	}
	s.patterns = run
	return None{}, nil
})

func (run *patternRun) end() ([]PatternResult, error) {
	for _, holding := range run.holdings {
		atomic.StoreUint32(&holding.Stop, 1)
	}
	return run.wait()
}

// neonBytes is the size of V0, which is also the low part of Z0.
const neonBytes = 16

func holdPattern(vp int, h *arm64.Holding) (PatternResult, error) {
	busy, width := h.SleepFD < 0, neonBytes
	if busy && cpu.ARM64.HasSVE {
		length, err := unix.PrctlRetInt(unix.PR_SVE_GET_VL, 0, 0, 0, 0)
		if err != nil {
			return PatternResult{}, fmt.Errorf("reading SVE's vector length: %w", err)
		}
		h.SVE, width = 1, length&unix.PR_SVE_VL_LEN_MASK
	}
	// Linux loads a sleeping thread's keys again when it wakes. It refuses this call on a CPU that lacks either kind.
	if busy && unix.Prctl(unix.PR_PAC_RESET_KEYS, unix.PR_PAC_APIBKEY|unix.PR_PAC_APGAKEY, 0, 0, 0) == nil {
		arm64.Sign(h)
		h.PAuth, h.Signed, h.Differs = 1, h.Differs, [5]uint64{}
	}
	if err := fillState(h.Pattern, width); err != nil {
		return PatternResult{}, err
	}
	all, before := unix.Sigset_t{Val: [16]uint64{^uint64(0)}}, unix.Sigset_t{}
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &before); err != nil {
		return PatternResult{}, err
	}
	arm64.Hold(h)

	result := PatternResult{VP: vp, Busy: busy, OnVP: busy}
	add := func(class string, extract func(*arm64.State) []byte) {
		result.Classes = append(result.Classes, compareRegisters(class, extract(h.Pattern), extract(h.Taken), extract(h.Stored)))
	}
	lanes := func(from, to int) func(*arm64.State) []byte {
		return func(s *arm64.State) (parts []byte) {
			for register := range slices.Chunk(s.Vectors[:32*width], width) {
				parts = append(parts, register[from:to]...)
			}
			return parts
		}
	}
	add("general", func(s *arm64.State) []byte { return littleEndian(s.General[:]...) })
	add("TPIDR_EL0", func(s *arm64.State) []byte { return littleEndian(s.TPIDR) })
	add("FPCR and FPSR", func(s *arm64.State) []byte { return littleEndian(s.FPCR, s.FPSR) })
	add("vector", lanes(0, neonBytes))
	if width > neonBytes {
		add("SVE upper parts", lanes(neonBytes, width))
	}
	if h.SVE != 0 {
		add("SVE predicates and FFR", func(s *arm64.State) []byte { return s.Predicates[:17*width/8] })
	}
	if h.PAuth != 0 {
		keys := Registers{Class: "pointer-authentication keys", Taken: true}
		for i, name := range []string{"IA", "IB", "DA", "DB", "GA"} {
			if h.Differs[i] != 0 {
				keys.Change = "the key " + name + " gives another signature"
			}
		}
		result.Classes = append(result.Classes, keys)
	}
	return result, unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
}

func fillState(s *arm64.State, width int) error {
	if err := binary.Read(rand.Reader, binary.LittleEndian, s); err != nil {
		return err
	}
	// Few bits of these two can be set: round to zero and flush to zero, and the cumulative exceptions.
	s.FPCR, s.FPSR = 0x1c00000, 0x800009f
	// FFR takes only a run of ones from its first bit on.
	ffr := s.Predicates[16*width/8:]
	clear(ffr)
	ffr[0] = 0x1f
	return nil
}
