package vmm_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/contract"
	"github.com/clonecheck/clonecheck/vmm/snapshot"
)

func giving(data []byte) vmm.Source {
	return func(_ context.Context, p []byte) (int, error) { return copy(p, data), nil }
}

func TestACloneHasItsSourcesStateAndItsOwnFuture(t *testing.T) {
	w := newWorld(t)
	source, path := w.boot(), w.newPath()
	const address = 3 << 20
	from := source.look()
	from.ram[address], from.vps[2].timer, from.vps[2].state.Portable.General.Registers[backend.R9] = 1, 55, 99
	require.NoError(t, source.Snapshot(t.Context(), path, vmm.SnapshotOptions{}))
	from.ram[address] = 2

	for range 2 {
		seed := bytes.Repeat([]byte{0xab}, protocol.SeedBytes)
		var transcript bytes.Buffer
		clone, err := w.restore(t.Context(), path, func(c *vmm.RestoreConfig) { c.Entropy, c.VPs, c.Transcript = giving(seed), new(3), &transcript })
		require.NoError(t, err)
		clone.isAtWork()
		to := clone.look()
		assert.EqualValues(t, 1, to.ram[address])
		to.ram[address] = 3
		assert.Equal(t, from.vps[2].state, to.vps[2].state)
		assert.EqualValues(t, 55, to.vps[2].timer)
		assert.Equal(t, from.time.TSC, to.vps[2].base, "the clocks were frozen")
		assert.NotEqual(t, source.Generation(), clone.Generation())
		assert.Equal(t, seed, clone.seed)
		assert.Equal(t, 3, clone.online)
		assert.True(t, clone.repair.Seeded)
		assert.Contains(t, transcript.String(), `"seed_bytes":64`)
		assert.NotContains(t, transcript.String(), `"seed":`)
	}
}

func TestAdvanceCountsThePause(t *testing.T) {
	w := newWorld(t)
	path := w.alter(w.template(), func(s *snapshot.State) { s.Clock.Policy, s.Clock.Host = contract.Advance, time.Now().Add(-time.Hour) })
	clone, err := w.restore(t.Context(), path, nil)
	require.NoError(t, err)
	assert.InEpsilon(t, time.Hour, clone.look().time.Reference, 0.1)
	assert.InEpsilon(t, 3600e9, clone.look().time.TSC, 0.1)
}

func TestRefusals(t *testing.T) {
	type state = snapshot.State
	type config = vmm.RestoreConfig
	w := newWorld(t)
	template, parent := w.template(), protocol.Generation{1}
	fromTheFuture := func(s *state) { s.Clock.Host = time.Now().Add(time.Hour) }
	declaringNothing := func(s *state) { s.Guest.Capabilities = nil }
	for _, test := range []struct {
		cause  vmm.Cause
		text   string
		change func(*state)
		ask    func(*config)
	}{
		{vmm.CauseClock, "behind the snapshot's", fromTheFuture, func(c *config) { c.ClockPolicy = contract.Advance }},
		{vmm.CauseClock, `"sideways"`, nil, func(c *config) { c.ClockPolicy = "sideways" }},
		{vmm.CauseBackendState, `"other"`, func(s *state) { s.Backend = "other" }, nil},
		{vmm.CauseBackendState, "VP 2", func(s *state) { s.VPs[2].State.Private.Version = 9 }, nil},
		{vmm.CauseCPU, "cannot honour", func(s *state) { s.CPU.TSCKilohertz *= 2 }, nil},
		{vmm.CauseTopology, "above this host's limit", func(s *state) { s.Topology.Capacity = 1 << 40 }, nil},
		{vmm.CauseTopology, "do not fit", func(s *state) { s.Topology.Online = -1 }, nil},
		{vmm.CauseTopology, "missing", func(s *state) { s.VPs = s.VPs[:2] }, nil},
		{vmm.CauseTopology, "duplicated", func(s *state) { s.VPs[1] = s.VPs[0] }, nil},
		{vmm.CauseTopology, "outside a capacity", func(s *state) { s.VPs[1].Index = -1 }, nil},
		{vmm.CauseTopology, "APIC ID", func(s *state) { s.VPs[0].State = s.VPs[1].State }, nil},
		{vmm.CauseTopology, "never started", func(s *state) { s.VPs[0].State.Portable.Activity = backend.AwaitingStartup }, nil},
		{vmm.CauseTopology, "the guest declared 1", func(s *state) { s.Topology.Online = 2 }, nil},
		{vmm.CauseSnapshot, "device state", func(s *state) { s.Devices = []byte("{") }, nil},
		{vmm.CauseSnapshot, "truncated", func(s *state) { s.Memory.Bytes *= 2 }, nil},
		{vmm.CauseVPTarget, "target of 0", nil, func(c *config) { c.VPs = new(0) }},
		{vmm.CauseVPTarget, "target of 4", nil, func(c *config) { c.VPs = new(capacity + 1) }},
		{vmm.CauseVPTarget, "can online", declaringNothing, func(c *config) { c.VPs = new(2) }},
		{vmm.CauseCapability, `"entropy"`, declaringNothing, nil},
		{vmm.CauseCapability, `"identity"`, declaringNothing, func(c *config) { c.EntropyOptional = true }},
		{vmm.CauseCapability, "not prepared", func(s *state) { s.Guest = nil }, nil},
		{vmm.CauseRequest, "host name", nil, func(c *config) { c.Identity.Hostname = "a b" }},
		{vmm.CauseRequest, "multicast", nil, func(c *config) { c.NICs = []protocol.NIC{{MAC: protocol.MAC{1}}} }},
		{vmm.CauseRequest, "only a repair", nil, func(c *config) { c.NICs, c.SkipRepair = []protocol.NIC{{MAC: protocol.MAC{2}}}, true }},
		{vmm.CauseCapability, `"network"`, declaringNothing, func(c *config) { c.NICs = []protocol.NIC{{MAC: protocol.MAC{2}}} }},
		{vmm.CauseGenerationSource, "zero", nil, func(c *config) { c.Generations = giving(make([]byte, 16)) }},
		{vmm.CauseGenerationSource, "parent", func(s *state) { s.Generation = parent }, func(c *config) { c.Generations = giving(parent[:]) }},
		{vmm.CauseEntropySource, "63 bytes of 64", nil, func(c *config) { c.Entropy = giving(make([]byte, 63)) }},
	} {
		path := template
		if test.change != nil {
			path = w.alter(template, test.change)
		}
		clone, err := w.restore(t.Context(), path, test.ask)
		require.ErrorContains(t, err, test.text)
		assert.Equal(t, test.cause, clone.wasRefused(err).Cause, test.text)
	}
	_, err := w.restore(t.Context(), w.alter(template, fromTheFuture), nil)
	require.NoError(t, err, "a frozen clock does not care what time it is")

	w.hypervisor.skewed = 1
	clone, err := w.restore(t.Context(), template, nil)
	failure := clone.wasRefused(err)
	assert.Equal(t, []any{vmm.CauseClock, 1}, []any{failure.Cause, failure.VP})
}

func TestAChangedByteOfMemoryIsRefused(t *testing.T) {
	w := newWorld(t)
	path := w.template()
	_, err := w.restore(t.Context(), path, nil)
	require.NoError(t, err)
	memory, err := os.OpenFile(filepath.Join(path, "memory"), os.O_WRONLY, 0)
	require.NoError(t, err)
	defer memory.Close()
	_, err = memory.WriteAt([]byte{0x5a}, 3<<20)
	require.NoError(t, err)
	clone, err := w.restore(t.Context(), path, nil)
	require.ErrorContains(t, err, "memory is corrupt")
	assert.Equal(t, vmm.CauseSnapshot, clone.wasRefused(err).Cause)
}

func TestASourceThatIgnoresItsDeadlineCannotHoldARestore(t *testing.T) {
	w := newWorld(t)
	path, release := w.template(), make(chan struct{})
	defer close(release)
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	clone, err := w.restore(ctx, path, func(c *vmm.RestoreConfig) {
		c.Entropy = func(context.Context, []byte) (int, error) {
			cancel(context.DeadlineExceeded)
			<-release
			return protocol.SeedBytes, nil
		}
	})
	assert.Equal(t, vmm.CauseEntropySource, clone.wasRefused(err).Cause)
}

func TestBadBootRequests(t *testing.T) {
	w := newWorld(t)
	for text, edit := range map[string]func(*vmm.BootConfig){
		"0 MiB":          func(c *vmm.BootConfig) { c.MemoryMiB = 0 },
		"1 to 1048576":   func(c *vmm.BootConfig) { c.MemoryMiB = 1 << 50 },
		"0 VPs":          func(c *vmm.BootConfig) { c.VPs = 0 },
		"1 to 255":       func(c *vmm.BootConfig) { c.VPs = 256 },
		"machine model":  func(c *vmm.BootConfig) { c.Model = "pc" },
		"x86-64-v9":      func(c *vmm.BootConfig) { c.CPUProfile = "x86-64-v9" },
		"no such file":   func(c *vmm.BootConfig) { c.Kernel = filepath.Join(w.dir, "absent") },
		"a regular file": func(c *vmm.BootConfig) { c.Initramfs = w.dir },
	} {
		_, err := w.tryBoot(edit)
		assert.ErrorContains(t, typed(t, err), text)
	}
}

func TestTheFirstFormatIsStillFitToRestore(t *testing.T) {
	saved, err := snapshot.Open("snapshot/testdata/format-1")
	require.NoError(t, err)
	defer saved.Close()
	assert.NoError(t, vmm.Check(newHypervisor(), &saved.State))
}

func TestAFullDiskHarmsNeitherSourceNorSnapshots(t *testing.T) {
	const variable = "CLONECHECK_TEST_OWN_MOUNTS"
	if os.Getenv(variable) == "" {
		child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), variable+"=1")
		child.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		}
		said, err := child.CombinedOutput()
		if child.ProcessState == nil || bytes.Contains(said, []byte("mount: ")) {
			t.Skipf("this host allows no private mounts: %v", err)
		}
		require.NoError(t, err, "%s", said)
		return
	}
	w := newWorld(t)
	source, disk := w.boot(), t.TempDir()
	require.NoError(t, os.NewSyscallError("mount", unix.Mount("none", disk, "tmpfs", 0, "")))
	defer func() { assert.NoError(t, unix.Unmount(disk, 0)) }()
	older, newer := filepath.Join(disk, "older"), filepath.Join(disk, "newer")
	require.NoError(t, source.Snapshot(t.Context(), older, vmm.SnapshotOptions{}))
	used := func() uint64 {
		var stat unix.Statfs_t
		require.NoError(t, unix.Statfs(disk, &stat))
		return (stat.Blocks - stat.Bfree) * uint64(stat.Bsize)
	}
	// The disk grows by a page at a time, so every write is once the one that does not fit.
	before := used()
	for size := before; size < 2*before; size += 4096 {
		require.NoError(t, unix.Mount("", disk, "", unix.MS_REMOUNT, fmt.Sprint("size=", size)))
		err := source.Snapshot(t.Context(), newer, vmm.SnapshotOptions{})
		require.ErrorIs(t, err, unix.ENOSPC)
		assert.Equal(t, vmm.CauseStorage, typed(t, err).Cause)
		source.isAtWork()
		left, _ := os.ReadDir(disk)
		assert.Len(t, left, 1)
		assert.Equal(t, before, used())
	}
	saved, err := snapshot.Open(older)
	require.NoError(t, err)
	defer saved.Close()
	assert.NoError(t, saved.VerifyMemory())
}
