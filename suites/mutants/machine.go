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
	// starts counts the times that the VPs have been started.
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
	// onRequest may change a request, or answer it in the guest's place. onReply may change a reply.
	onRequest func(*protocol.Message) (answer *protocol.Message)
	onReply   func(request protocol.Message, reply *protocol.Message)
}

// cloneIDs holds the generation of each clone that this process has made.
var cloneIDs sync.Map

func wrap(parts *intree.Parts) *machine {
	m := &machine{Parts: parts, real: parts.Backend}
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
		if m.onRequest == nil && m.onReply == nil {
			return conn
		}
		return &agentConn{Conn: conn, machine: m, stream: protocol.NewStream(conn)}
	}
	return m
}

func (m *machine) runPhase(ctx context.Context, phase vmm.Phase, run func() error) (err error) {
	if m.onPhase != nil {
		err = m.onPhase(ctx, phase, run)
	} else {
		err = run()
	}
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

// after calls then each time that a phase has succeeded.
func (m *machine) after(phase vmm.Phase, then func()) {
	m.onPhase = func(_ context.Context, now vmm.Phase, run func() error) error {
		err := run()
		if now == phase && err == nil {
			then()
		}
		return err
	}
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
		if c.machine.onReply != nil {
			c.machine.onReply(c.request, &reply)
		}
		if err := protocol.NewStream(&c.replies).Send(reply); err != nil {
			return 0, err
		}
	}
	return c.replies.Read(p)
}

// editRepair changes each repair request on its way to the guest.
func (m *machine) editRepair(edit func(*protocol.Message)) {
	m.onRequest = func(request *protocol.Message) *protocol.Message {
		if request.Type == protocol.Repair {
			edit(request)
		}
		return nil
	}
}

// editAck changes each acknowledgement before the host judges it.
func (m *machine) editAck(edit func(request protocol.Message, ack *protocol.Message)) {
	m.onReply = func(request protocol.Message, reply *protocol.Message) {
		if reply.Type == protocol.Repaired {
			edit(request, reply)
		}
	}
}
