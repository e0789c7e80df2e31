// Package backendtest is the suite that every backend.Backend must pass:
//
//	func TestBackend(t *testing.T) { backendtest.Run(t, mybackend.Open) }
//
// It counts the process's descriptors and mappings, so it must not run in parallel with other tests.
//
// # Payloads
//
// The guest runs in ring 0 and 64-bit mode, with the first 4 GiB mapped to themselves. So that a model of
// a hypervisor can interpret them, its payloads use only these instructions. [abs] is a 32-bit address,
// encoded with a SIB byte of 0x25.
//
//	MOV r64, imm64          MOV [abs], r64
//	MOV [RBX], AL..RAX      MOV AL..RAX, [RBX]     MOV RAX, CRn, DRn or a segment register
//	IN AL..EAX, DX          OUT DX, AL..EAX        REP INSB      REP OUTSW
//	INC r64      JMP rel32      PUSHFQ      POP RAX      STI      HLT      UD2
//	CPUID        RDTSC          RDMSR       WRMSR        XGETBV   XSAVE64 [abs]
//	SGDT [abs]   SIDT [abs]     SLDT EAX    STR EAX
//
// Interrupts and exceptions go through interrupt gates, with no change of stack, to handlers that never
// return. A VP that gets a start-up IPI runs OUT imm8, AL and HLT in real mode.
package backendtest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

// Run runs RunState and RunGuest.
func Run(t *testing.T, open func() (backend.Backend, error)) {
	t.Helper()
	RunState(t, open)
	RunGuest(t, open)
}

// RunState runs the checks in which no VP executes an instruction.
func RunState(t *testing.T, open func() (backend.Backend, error)) {
	t.Helper()
	runChecks(t, open, stateChecks)
}

// RunGuest runs the checks that execute payloads.
func RunGuest(t *testing.T, open func() (backend.Backend, error)) {
	t.Helper()
	runChecks(t, open, guestChecks)
}

// RunShadow checks that a VP keeps its interrupt shadow. Run leaves that out, because QEMU 7.2's emulation of SVM
// fails it for every backend.
func RunShadow(t *testing.T, open func() (backend.Backend, error)) {
	t.Helper()
	runChecks(t, open, []check{{"Shadow", checkShadow}})
}

type check struct {
	name string
	run  func(*suite)
}

var stateChecks = []check{
	{"Host", checkHost},
	{"NewVPs", checkNewVPs},
	{"SavedRegisters", checkSavedRegisters},
	{"SavedEvents", checkSavedEvents},
	{"RefusedPrivateState", checkRefusedPrivateState},
	{"RefusedMSR", checkRefusedMSR},
	{"ClockSequence", checkClockSequence},
	{"SavedTimer", checkSavedTimer},
	{"CancelBeforeRun", checkCancelBeforeRun},
	{"UnacceptedMSI", checkUnacceptedMSI},
	{"Close", checkClose},
}

var guestChecks = []check{
	{"Ports", checkPorts},
	{"StringPorts", checkStringPorts},
	{"MMIO", checkMMIO},
	{"BusError", checkBusError},
	{"Shutdown", checkShutdown},
	{"CancelDuringRun", checkCancelDuringRun},
	{"AccessesHappenOnce", checkAccessesHappenOnce},
	{"MSI", checkMSI},
	{"GuestRegisters", checkGuestRegisters},
	{"GuestCPUID", checkGuestCPUID},
	{"GuestEvents", checkGuestEvents},
	{"Halted", checkHalted},
	{"Startup", checkStartup},
	{"GuestTSC", checkGuestTSC},
	{"DeadlineTimer", checkDeadlineTimer},
	{"OneShotTimer", checkOneShotTimer},
}

const (
	// patience bounds the wait for something that must happen.
	patience = 20 * time.Second
	// quiet is how long a VP is watched when it must do nothing.
	quiet = 50 * time.Millisecond
)

// tester is the part of testing.T that checks use, so that this package's tests can watch them fail.
type tester interface {
	require.TestingT
	Helper()
	Cleanup(func())
	Skip(args ...any)
}

// suite is what one check works with.
type suite struct {
	*require.Assertions
	t        tester
	open     func() (backend.Backend, error)
	backend  backend.Backend
	host     contract.Host
	patience time.Duration
}

func runChecks(t *testing.T, open func() (backend.Backend, error), checks []check) {
	t.Helper()
	for _, c := range checks {
		t.Run(c.name, func(t *testing.T) { c.run(newSuite(t, open, patience)) })
	}
}

func newSuite(t tester, open func() (backend.Backend, error), patience time.Duration) *suite {
	s := &suite{Assertions: require.New(t), t: t, open: open, patience: patience}
	var err error
	s.backend, err = open()
	s.NoError(err)
	t.Cleanup(func() { s.NoError(s.backend.Close()) })
	s.host, err = s.backend.Host()
	s.NoError(err)
	return s
}

// contracts returns the host's own CPU and each profile that it meets.
func (s *suite) contracts() []contract.CPU {
	cpus := []contract.CPU{s.host.CPU}
	for _, name := range contract.Profiles() {
		if cpu, err := s.host.CPU.WithProfile(name); err == nil {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}
