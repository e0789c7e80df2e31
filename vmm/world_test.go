package vmm_test

import (
	"context"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/clonecheck/clonecheck/guestagent"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/guestagent/repair"
	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/snapshot"
)

const capacity = 3

// tester is what testing and rapid have in common.
type tester interface {
	require.TestingT
	Context() context.Context
	Cleanup(func())
	Error(...any)
}

// world is machines on a fake hypervisor, each with the real agent on a fake system. At the end of its test
// it closes them, and requires that nothing is left and that no rule of the backend was broken.
type world struct {
	tester
	hypervisor *hypervisor
	dir        string
	names      int
	guests     []*guest
}

func newWorld(t tester) *world {
	dir, err := os.MkdirTemp("", "world")
	require.NoError(t, err)
	w := &world{tester: t, hypervisor: newHypervisor(), dir: dir}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "kernel"), tinyKernel(), 0o600))
	goroutines, files := goleak.IgnoreCurrent(), openFiles(t)
	t.Cleanup(func() {
		w.hypervisor.disarm()
		for _, g := range w.guests {
			if g.Machine != nil {
				assert.NoError(t, g.Close())
			}
			close(g.connections)
		}
		goleak.VerifyNone(t, goroutines)
		assert.Equal(t, files, openFiles(t), "open descriptors")
		maps, err := os.ReadFile("/proc/self/maps")
		assert.NoError(t, err)
		assert.NotContains(t, string(maps), dir, "a snapshot is still mapped")
		assert.False(t, slices.ContainsFunc(w.hypervisor.partitions, func(p *partition) bool { return !p.closed }), "a partition is open")
		assert.Empty(t, w.hypervisor.breaches)
		os.RemoveAll(dir)
	})
	return w
}

func openFiles(t tester) int {
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	return len(entries)
}

func tinyKernel() []byte {
	header := elf.Header64{Machine: uint16(elf.EM_X86_64), Entry: 1 << 20, Phoff: 64, Phentsize: 56, Phnum: 1}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	file, _ := binary.Append(nil, binary.LittleEndian, header)
	file, _ = binary.Append(file, binary.LittleEndian, elf.Prog64{
		Type: uint32(elf.PT_LOAD), Vaddr: 0xffffffff81000000, Paddr: 1 << 20, Filesz: 64, Memsz: 64,
	})
	return file
}

func (w *world) newPath() string {
	w.names++
	return filepath.Join(w.dir, fmt.Sprint("snapshot-", w.names))
}

func (w *world) newGuest() *guest {
	g := &guest{w: w, connections: make(chan net.Conn), online: 1, index: len(w.hypervisor.partitions)}
	w.guests = append(w.guests, g)
	go func() { _ = guestagent.New(system{g}).Serve(listener{connections: g.connections}) }()
	return g
}

func (w *world) tryBoot(edit func(*vmm.BootConfig)) (*guest, error) {
	g := w.newGuest()
	config := vmm.BootConfig{Kernel: filepath.Join(w.dir, "kernel"), MemoryMiB: 4, VPs: capacity, Model: vmm.ModelPorts, Options: g.options()}
	if edit != nil {
		edit(&config)
	}
	var err error
	g.Machine, err = vmm.Boot(w.Context(), w.hypervisor, config)
	return g, err
}

func (w *world) boot() *guest {
	g, err := w.tryBoot(nil)
	require.NoError(w, err)
	g.isAtWork()
	return g
}

// template returns the snapshot of a machine that is gone.
func (w *world) template() string {
	source, path := w.boot(), w.newPath()
	require.NoError(w, source.Snapshot(w.Context(), path, vmm.SnapshotOptions{StayPaused: true}))
	require.NoError(w, source.Close())
	return path
}

// restore first brings a new agent into the state that the snapshot's memory would have held.
func (w *world) restore(ctx context.Context, path string, edit func(*vmm.RestoreConfig)) (*guest, error) {
	g := w.newGuest()
	if saved, err := snapshot.Open(path); err == nil {
		defer saved.Close()
		if declared := saved.State.Guest; declared != nil {
			g.online = declared.OnlineVPs
			g.inherited.Store(&declared.Generation)
			host := protocol.Host{Dial: func(context.Context) (net.Conn, error) { return g.dial(), nil }}
			_, err = host.Prepare(w.Context(), declared.Prepare)
			require.NoError(w, err)
			host.Close()
			g.inherited.Store(nil)
		}
	}
	config := vmm.RestoreConfig{Options: g.options()}
	if edit != nil {
		edit(&config)
	}
	var err error
	g.Machine, g.repair, err = vmm.Restore(ctx, w.hypervisor, path, config)
	return g, err
}

// alter returns a changed copy of a snapshot, with valid checksums.
func (w *world) alter(path string, change func(*snapshot.State)) string {
	saved, err := snapshot.Open(path)
	require.NoError(w, err)
	defer saved.Close()
	change(&saved.State)
	altered := w.newPath()
	require.NoError(w, saved.SaveAs(altered))
	return altered
}

// guest is a machine, or the attempt at one, and the system beneath its agent.
type guest struct {
	*vmm.Machine
	repair      vmm.Repair
	w           *world
	index       int
	connections chan net.Conn
	// before, if set, is called ahead of each phase.
	before    func(vmm.Phase)
	inherited atomic.Pointer[protocol.Generation]
	held      atomic.Bool

	mu     sync.Mutex
	online int
	seed   []byte
}

func (g *guest) options() vmm.Options {
	return vmm.Options{
		WrapAgent: func(serial net.Conn) net.Conn { serial.Close(); return g.dial() },
		AroundPhase: func(_ context.Context, phase vmm.Phase, run func() error) error {
			if g.before != nil {
				g.before(phase)
			}
			err := run()
			if phase == vmm.PhaseStart && err == nil {
				// Otherwise the numbering of calls would depend on the scheduler.
				g.awaitRunning(capacity)
			}
			return err
		},
	}
}

func (g *guest) dial() net.Conn {
	ours, theirs := net.Pipe()
	g.connections <- theirs
	return ours
}

// look returns a copy of the guest's partition, which is zero if none was made.
func (g *guest) look() (p partition) {
	h := g.w.hypervisor
	h.locked(func() {
		if g.index < len(h.partitions) {
			p = *h.partitions[g.index]
		}
	})
	return p
}

func (g *guest) awaitRunning(vps int) {
	deadline := time.Now().Add(time.Minute)
	for g.look().running != vps && time.Now().Before(deadline) {
		time.Sleep(50 * time.Microsecond)
	}
	require.Equal(g.w, vps, g.look().running, "running VPs")
}

func (g *guest) isAtWork() {
	require.NoError(g.w, g.Err())
	require.Equal(g.w, capacity, g.look().running, "running VPs")
	require.False(g.w, g.held.Load(), "the workload is held")
}

// wasRefused requires a refusal that left nothing, and returns it.
func (g *guest) wasRefused(err error) *vmm.Error {
	failure := typed(g.w, err)
	require.True(g.w, failure.Refused, "%v", err)
	require.Nil(g.w, g.Machine)
	p := g.look()
	require.Zero(g.w, p.entered, "VPs that ran")
	require.True(g.w, p.closed || p.h == nil, "the partition is open")
	return failure
}

func typed(t require.TestingT, err error) *vmm.Error {
	var failure *vmm.Error
	require.ErrorAs(t, err, &failure)
	require.NotEmpty(t, failure.Phase)
	require.NotEmpty(t, failure.Cause)
	return failure
}

// system is apart from guest only because a Machine has a Generation too.
type system struct{ *guest }

func (system) Capabilities() []protocol.Step         { return protocol.Steps() }
func (system) AwaitGenerator(context.Context) error  { return nil }
func (system) MarkBoundary() error                   { return nil }
func (system) AwaitForkReseed(context.Context) error { return nil }
func (system) SetWallClock(time.Time) error          { return nil }
func (system) SetIdentity(protocol.Identity) error   { return nil }
func (system) Rekey() error                          { return nil }
func (s system) Freeze(context.Context) error        { s.held.Store(true); return nil }
func (s system) Thaw() error                         { s.held.Store(false); return nil }

func (system) Origin(context.Context) (repair.Origin, error) { return repair.Unknowable, nil }

func (s system) Generation() (id protocol.Generation, err error) {
	if inherited := s.inherited.Load(); inherited != nil {
		return *inherited, nil
	}
	err = s.look().bus.ReadPort(0x610, id[:])
	return id, err
}

func (s system) AddEntropy(seed []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seed = slices.Clone(seed)
	return nil
}

func (s system) OnlineVPs() ([]int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return []int{0, 1, 2}[:s.online], nil
}

func (s system) StartVP(int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.online++
	return nil
}

type listener struct {
	net.Listener
	connections chan net.Conn
}

func (l listener) Accept() (net.Conn, error) {
	if conn, open := <-l.connections; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}
