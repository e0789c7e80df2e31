package mutants

import (
	"bytes"
	"context"
	"crypto/rand"
	"net"
	"sync"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/target/intree"
	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/contract"
	"github.com/clonecheck/clonecheck/vmm/snapshot"
)

// machine is one VM with a wrapper at each seam. A mutant sets the hooks that it needs; the others pass
// everything through.
type machine struct {
	*intree.Parts
	// real is what lies beneath the wrappers.
	real backend.Backend
	// saved is the snapshot being restored. It is nil in a boot, and if the snapshot does not open.
	saved     *snapshot.State
	partition backend.Partition
	// low is the RAM from address zero, and generation is the ID that was drawn.
	low        []byte
	generation protocol.Generation
	// starts counts the times that the vCPUs have been started.
	starts int

	onHost         func(*contract.Host)
	onCheckState   func(*backend.Private)
	onNewPartition func(*backend.Config)
	onMapMemory    func(address uint64, memory []byte) []byte
	onSendMSI      func() (drop bool)
	onTime         func(contract.Time) contract.Time
	onReference    func(contract.Time) contract.Time
	onThawTime     func() (drop bool)
	onClose        func()
	onLoad         func(vp *processor, state *backend.VPState) error
	onRun          func(ctx context.Context, vp *processor, bus backend.Bus) error
	onSetTSC       func(vp *processor, base uint64) uint64
	onReadTSC      func(vp *processor) bool
	onSave         func(vp *processor)
	onTimer        func(deadline uint64) uint64
	onArmTimer     func(vp *processor, deadline uint64) error
	onPhase        func(ctx context.Context, phase vmm.Phase, run func() error) error
	// onRequest may change a request, or answer it in the guest's place. onAck may change an acknowledgement
	// before the host judges it.
	onRequest func(*protocol.Message) (answer *protocol.Message)
	onAck     func(request protocol.Message, ack *protocol.Message)
}

// cloneIDs holds the generation of each clone that this process has made.
var cloneIDs sync.Map

func wrap(parts *intree.Parts) *machine {
	m := &machine{
		Parts: parts, real: parts.Backend,
		onHost:         func(*contract.Host) {},
		onCheckState:   func(*backend.Private) {},
		onNewPartition: func(*backend.Config) {},
		onMapMemory:    func(_ uint64, memory []byte) []byte { return memory },
		onSendMSI:      func() bool { return false },
		onTime:         unchanged[contract.Time],
		onReference:    unchanged[contract.Time],
		onThawTime:     func() bool { return false },
		onClose:        func() {},
		onLoad:         func(vp *processor, state *backend.VPState) error { return vp.VP.Load(state) },
		onRun:          func(ctx context.Context, vp *processor, bus backend.Bus) error { return vp.VP.Run(ctx, bus) },
		onSetTSC:       func(_ *processor, base uint64) uint64 { return base },
		onReadTSC:      func(*processor) bool { return true },
		onSave:         func(*processor) {},
		onTimer:        unchanged[uint64],
		onArmTimer:     func(vp *processor, deadline uint64) error { return vp.VP.ArmTimer(deadline) },
		onPhase:        func(_ context.Context, _ vmm.Phase, run func() error) error { return run() },
	}
	if parts.Restore != nil {
		if saved, err := snapshot.Open(parts.Snapshot); err == nil {
			m.saved = &saved.State
			saved.Close()
		}
	}
	parts.Backend = hypervisor{m.real, m}
	m.wrapSource(&parts.Options.Generations, func(id []byte, n int, err error) (int, error) {
		copy(m.generation[:], id)
		return n, err
	})
	around := parts.Options.AroundPhase
	parts.Options.AroundPhase = func(ctx context.Context, phase vmm.Phase, run func() error) error {
		return around(ctx, phase, func() error { return m.runPhase(ctx, phase, run) })
	}
	parts.Options.WrapAgent = func(conn net.Conn) net.Conn {
		if m.onRequest == nil && m.onAck == nil {
			return conn
		}
		return &agentConn{Conn: conn, machine: m, stream: protocol.NewStream(conn)}
	}
	return m
}

func unchanged[V any](value V) V { return value }

func (m *machine) runPhase(ctx context.Context, phase vmm.Phase, run func() error) error {
	err := m.onPhase(ctx, phase, run)
	if phase == vmm.PhaseStart && err == nil {
		if m.starts++; m.saved != nil {
			cloneIDs.Store(m.generation, true)
		}
	}
	return err
}

// restoring turns a fault into one that leaves boots alone.
func restoring(fault func(*machine)) func(*machine) {
	return func(m *machine) {
		if m.saved != nil {
			fault(m)
		}
	}
}

// secondGeneration turns a fault into one that only the clone of a clone has.
func secondGeneration(fault func(*machine)) func(*machine) {
	return restoring(func(m *machine) {
		if _, ofClone := cloneIDs.Load(m.saved.Generation); ofClone {
			fault(m)
		}
	})
}

// afterEach calls then at the end of every phase, with the phase's error.
func (m *machine) afterEach(then func(phase vmm.Phase, err error)) {
	m.onPhase = func(_ context.Context, phase vmm.Phase, run func() error) error {
		err := run()
		then(phase, err)
		return err
	}
}

// after calls then each time that a phase has succeeded.
func (m *machine) after(phase vmm.Phase, then func()) {
	m.afterEach(func(now vmm.Phase, err error) {
		if now == phase && err == nil {
			then()
		}
	})
}

// onResume is a fault that strikes in a clone's first resume, before its vCPUs start.
func onResume(fault func(*machine)) func(*machine) {
	return restoring(func(m *machine) {
		m.after(vmm.PhaseTimers, func() {
			if m.starts == 1 {
				fault(m)
			}
		})
	})
}

func systemSource(_ context.Context, p []byte) (int, error) { return rand.Read(p) }

// wrapSource lets edit change each draw from a source.
func (m *machine) wrapSource(source *vmm.Source, edit func(drawn []byte, n int, err error) (int, error)) {
	inner := *source
	if inner == nil {
		inner = systemSource
	}
	*source = func(ctx context.Context, p []byte) (int, error) {
		n, err := inner(ctx, p)
		return edit(p, n, err)
	}
}

// device returns the generation ID as it lies in guest memory, once it has been published.
func (m *machine) device() []byte {
	at := bytes.Index(m.low[:1<<20], m.generation[:])
	return m.low[at : at+len(m.generation)]
}

// rewrite has the restore read a changed copy of its snapshot, which is how a wrapper gets past a check.
func (m *machine) rewrite(change func(*snapshot.State)) {
	saved, err := snapshot.Open(m.Snapshot)
	if err != nil {
		return
	}
	defer saved.Close()
	change(&saved.State)
	if copied := m.Snapshot + "." + rand.Text(); saved.SaveAs(copied) == nil {
		m.Snapshot = copied
	}
}

// shift moves a time by a duration, at the snapshot's TSC rate.
func (m *machine) shift(t contract.Time, by time.Duration) contract.Time {
	return contract.Time{TSC: t.TSC + m.ticks(by), Reference: t.Reference + by}
}

func (m *machine) ticks(d time.Duration) uint64 {
	return uint64(d.Milliseconds() * int64(m.saved.CPU.TSCKilohertz))
}

// agentConn shows a machine's hooks each message. The host writes whole frames, one request at a time.
type agentConn struct {
	net.Conn
	machine *machine
	stream  *protocol.Stream
	request protocol.Message
	replies bytes.Buffer
}

func (c *agentConn) Write(frame []byte) (_ int, err error) {
	if c.request, err = protocol.NewStream(bytes.NewBuffer(frame)).Receive(); err != nil {
		return 0, err
	}
	if c.machine.onRequest != nil {
		if answer := c.machine.onRequest(&c.request); answer != nil {
			answer.Transaction = c.request.Transaction
			err = protocol.NewStream(&c.replies).Send(*answer)
		}
	}
	if c.request.Type != "" && err == nil {
		err = c.stream.Send(c.request)
	}
	return len(frame), err
}

func (c *agentConn) Read(p []byte) (int, error) {
	if c.replies.Len() == 0 {
		reply, err := c.stream.Receive()
		if err != nil {
			return 0, err
		}
		if c.machine.onAck != nil && reply.Type == protocol.Repaired {
			c.machine.onAck(c.request, &reply)
		}
		if err := protocol.NewStream(&c.replies).Send(reply); err != nil {
			return 0, err
		}
	}
	return c.replies.Read(p)
}

// editRequest changes each request of a type on its way to the guest.
func (m *machine) editRequest(kind protocol.Type, edit func(*protocol.Message)) {
	m.onRequest = func(request *protocol.Message) *protocol.Message {
		if request.Type == kind {
			edit(request)
		}
		return nil
	}
}

func (m *machine) editRepair(edit func(*protocol.Message)) { m.editRequest(protocol.Repair, edit) }
