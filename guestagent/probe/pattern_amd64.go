package probe

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/x86"
)

// PatternsLive appears on the console once every VP holds its pattern.
const PatternsLive = "patterns live"

// PatternPlan says which VPs get a register pattern, and how they wait for the boundary.
type PatternPlan struct {
	// Busy VPs spin at real-time priority until the generation ID changes.
	Busy []int
	// Ticks, if set, ends the spinning once the TSC has moved on that far, for a guest without a generation ID.
	Ticks uint64
	// Halted VPs put their thread to sleep. Linux leaves its vector registers loaded while the VP idles, but
	// loads them again from memory if another thread has run there.
	Halted []int
}

type patternRun struct {
	layout *xsaveLayout
	// began is the TSC from which ticks counts.
	began, ticks uint64
	// arriving counts the threads that are not yet on their VP, and pending those without their pattern.
	arriving atomic.Int32
	pending  int32
	marker   int
	wake     [2]int
	wait     func() ([]PatternResult, error)
}

// HoldPatterns starts the threads. Busy ones may starve the probe, so use Send and wait for PatternsLive.
var HoldPatterns = define("hold-patterns", func(s *server, plan PatternPlan) (_ None, err error) {
	if len(plan.Busy) > 0 && plan.Ticks == 0 && s.device == nil {
		return None{}, errors.New("a busy VP needs a generation ID to learn of the boundary")
	}
	vps := slices.Concat(plan.Busy, plan.Halted)
	run := &patternRun{pending: int32(len(vps)), began: x86.TSC(), ticks: plan.Ticks}
	run.arriving.Store(run.pending)
	if run.layout, err = readXSAVELayout(); err != nil {
		return None{}, err
	}
	// The kernel prints what is written here at once, from the writer's own thread.
	if run.marker, err = unix.Open("/dev/kmsg", unix.O_WRONLY|unix.O_CLOEXEC, 0); err != nil {
		return None{}, err
	}
	if err := unix.Pipe2(run.wake[:], unix.O_CLOEXEC); err != nil {
		return None{}, err
	}
	debug.SetGCPercent(-1)
	run.wait = startOnEach(vps, func(vp int) (PatternResult, error) { return s.holdPattern(run, vp, slices.Contains(plan.Busy, vp)) })
	s.patterns = run
	return None{}, nil
})

// end waits for the threads, which have seen the boundary themselves.
func (run *patternRun) end() ([]PatternResult, error) {
	defer unix.Close(run.marker)
	return run.wait()
}

func (s *server) holdPattern(run *patternRun, vp int, busy bool) (PatternResult, error) {
	var areas [4][]byte
	for i := range areas {
		area, err := mapAnonymous(run.layout.size, unix.MAP_POPULATE) // XSAVE needs an alignment of 64 bytes.
		if err != nil {
			return PatternResult{}, err
		}
		defer func() { _ = unix.Munmap(area) }()
		areas[i] = area
	}
	pattern, taken, stored := areas[0], areas[1], areas[2]
	random := rand.New(rand.NewPCG(uint64(vp), x86.TSC()))
	run.layout.fill(pattern, vp, random)
	marker := []byte("<2>" + PatternsLive + "\n")
	holding := &x86.Holding{
		Components: run.layout.mask, Pattern: &pattern[0], Taken: &taken[0], Stored: &stored[0], Own: &areas[3][0],
		Pending: &run.pending, MarkerFD: int64(run.marker), Marker: &marker[0], MarkerLen: int64(len(marker)),
		SleepFD: int64(run.wake[0]), WatchFD: -1,
	}
	for i := range holding.General {
		holding.General[i] = random.Uint64()
	}
	general := littleEndian(holding.General[:]...)
	if busy && run.ticks > 0 {
		holding.SleepFD, holding.Old, holding.Ticks = -1, run.began, run.ticks
	} else if busy {
		if err := s.watchGeneration(holding); err != nil {
			return PatternResult{}, err
		}
	}
	// Go leaves the GS segment alone.
	base := random.Uint64() >> 18
	if err := setGSBase(base); err != nil {
		return PatternResult{}, err
	}
	baseTaken, err := gsBase()
	if err != nil {
		return PatternResult{}, err
	}
	if err := hold(run, holding, busy); err != nil {
		return PatternResult{}, fmt.Errorf("VP %d: %w", vp, err)
	}
	baseNow, err := gsBase()
	if err != nil {
		return PatternResult{}, err
	}

	result := PatternResult{VP: vp, Busy: busy, OnVP: busy && holding.SwitchesBefore == holding.SwitchesAfter}
	result.Classes = []Registers{
		compareRegisters("general", general, general, littleEndian(holding.General[:]...)),
		compareRegisters("GS base", littleEndian(base), littleEndian(baseTaken), littleEndian(baseNow)),
	}
	for _, c := range run.layout.components {
		result.Classes = append(result.Classes, compareRegisters(c.name(), c.extract(pattern), c.extract(taken), c.extract(stored)))
	}
	return result, nil
}

func (s *server) watchGeneration(holding *x86.Holding) error {
	id, err := s.device.Read()
	holding.SleepFD, holding.Old = -1, binary.LittleEndian.Uint64(id[:])
	if s.device.Mapped != nil {
		holding.Watch = &s.device.Mapped[0]
	} else {
		holding.Watch, holding.WatchFD, holding.WatchOffset = &id[0], int64(s.device.Ports.Fd()), s.device.Port
	}
	return err
}

func hold(run *patternRun, holding *x86.Holding, busy bool) error {
	all, before := unix.Sigset_t{Val: [16]uint64{^uint64(0)}}, unix.Sigset_t{}
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &before); err != nil {
		return err
	}
	defer func() { _ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil) }()
	if errno := holdUnpreempted(&run.arriving, holding, busy); errno != 0 {
		return os.NewSyscallError("sched_setscheduler", errno)
	}
	return nil
}
