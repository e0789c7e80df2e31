package backendtest

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

func checkHost(s *suite) {
	s.NotEmpty(s.backend.Name())
	s.NoError(s.host.CPU.Validate())
	s.Positive(s.host.MaxVPs)
	s.NotContains(s.host.CPU.MSRs, uint32(msrTSC))
	s.NotContains(s.host.CPU.MSRs, uint32(msrTSCDeadline))

	// The cores of one host may have unlike caches, so only two probes on one core must agree in full.
	cores := allowedCores(s)
	first, last := cores[0], cores[len(cores)-1]
	again := s.probeOn(first)
	s.Equal(again.CPU.Leaves, s.probeOn(first).CPU.Leaves, "two probes of one core")
	for _, host := range []contract.Host{again, s.probeOn(last)} {
		for _, cpu := range s.contracts() {
			s.Empty(contract.Compare(cpu, host), "a host must honour its own contract, with profile %q", cpu.Profile)
		}
	}
}

func allowedCores(s *suite) (cores []int) {
	var allowed unix.CPUSet
	s.NoError(unix.SchedGetaffinity(0, &allowed))
	for core := 0; len(cores) < allowed.Count(); core++ {
		if allowed.IsSet(core) {
			cores = append(cores, core)
		}
	}
	return cores
}

// probeOn opens the backend afresh, on a thread that is bound to one core.
func (s *suite) probeOn(core int) contract.Host {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, one unix.CPUSet
	one.Set(core)
	s.NoError(unix.SchedGetaffinity(0, &before))
	s.NoError(unix.SchedSetaffinity(0, &one))
	defer func() { s.NoError(unix.SchedSetaffinity(0, &before)) }()
	other, err := s.open()
	s.NoError(err)
	s.t.Cleanup(func() { s.NoError(other.Close()) })
	host, err := other.Host()
	s.NoError(err)
	return host
}

func checkNewVPs(s *suite) {
	m := s.create(s.host.CPU, 3)
	for i, activity := range []backend.Activity{backend.Running, backend.AwaitingStartup, backend.AwaitingStartup} {
		state := m.save(i)
		s.Equal(activity, state.Portable.Activity, "VP %d", i)
		s.Equal(uint32(i), state.Portable.APIC[apicID]>>24, "VP %d's APIC ID", i)
		s.Equal(s.backend.Name(), state.Private.Backend)
		s.NoError(s.backend.CheckState(state.Private))
		for _, msr := range state.Portable.MSRs {
			s.Contains(s.host.CPU.MSRs, msr.Index, "MSR %#x is saved but is not in the contract", msr.Index)
		}
	}
}

func checkRefusedPrivateState(s *suite) {
	m := s.create(s.host.CPU, 1)
	for name, spoil := range map[string]func(*backend.Private){
		"another backend's": func(p *backend.Private) { p.Backend = "not-" + p.Backend },
		"a later version's": func(p *backend.Private) { p.Version += 1000 },
		"version zero's":    func(p *backend.Private) { p.Version = 0 },
		"absent":            func(p *backend.Private) { *p = backend.Private{} },
		"garbage":           func(p *backend.Private) { p.Data = bytes.Repeat([]byte{0xff}, len(p.Data)+3) },
	} {
		state := m.save(0)
		spoil(&state.Private)
		s.ErrorIs(s.backend.CheckState(state.Private), backend.ErrUnsupportedState, "CheckState of %s state", name)
		s.ErrorIs(m.vps[0].Load(state), backend.ErrUnsupportedState, "Load of %s state", name)
	}
}

func checkRefusedMSR(s *suite) {
	const noSuchMSR = 0x0badc0de
	m := s.create(s.host.CPU, 1)
	state := m.save(0)
	state.Portable.MSRs = append(state.Portable.MSRs, backend.MSR{Index: noSuchMSR, Value: 1})
	s.Error(m.vps[0].Load(state), "Load must write every MSR or fail")
}

func checkCancelBeforeRun(s *suite) {
	var p payload
	p.increment(backend.RAX)
	p.finish()
	m := s.boot(s.host.CPU, &p)
	before := m.save(0).Portable.General
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	for range 10 {
		r := m.start(ctx, 0, nil)
		s.NoError(r.wait())
		s.False(r.yielded, "the VP ran")
	}
	s.Equal(before, m.save(0).Portable.General, "the VP ran")
}

func checkUnacceptedMSI(s *suite) {
	m := s.create(s.host.CPU, 1)
	m.interrupt(0, 0x40) // The APIC is still disabled.
	m.interrupt(9, 0x40) // There is no such APIC.
}

func checkClose(s *suite) {
	cycle := func() {
		inner := *s
		var err error
		inner.backend, err = s.open()
		s.NoError(err)
		m := inner.boot(s.host.CPU, &payload{}, nil)
		s.NoError(m.partition.Close())
		m.close() // Closes the partition again.
		s.NoError(inner.backend.Close())
	}
	cycle() // The Go runtime opens some files when they are first needed.
	before := s.resources()
	cycle()
	s.Equal(before, s.resources(), "descriptors and mappings")
}

// resources lists the process's descriptors, and the mappings that cannot be the Go runtime's.
func (s *suite) resources() []string {
	var all []string
	descriptors, err := filepath.Glob("/proc/self/fd/*")
	s.NoError(err)
	for _, path := range descriptors {
		// The one that listed the directory is gone by now.
		if target, err := os.Readlink(path); err == nil {
			all = append(all, "descriptor of "+target)
		}
	}
	maps, err := os.ReadFile("/proc/self/maps")
	s.NoError(err)
	for line := range strings.Lines(string(maps)) {
		if fields := strings.Fields(line); len(fields) > 5 && !strings.HasPrefix(fields[5], "[") {
			all = append(all, "mapping of "+fields[5]+" at "+fields[0])
		}
	}
	slices.Sort(all)
	return all
}
