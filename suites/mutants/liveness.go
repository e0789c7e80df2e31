package mutants

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/backend"
)

// resumedAfter returns a function that says whether the vCPUs' latest start followed a plain pause, for
// vmm.PhaseQuiesce, or a capture, for vmm.PhaseCapture.
func (m *machine) resumedAfter(stop vmm.Phase) func() bool {
	var followed atomic.Bool
	m.onPhase = func(_ context.Context, phase vmm.Phase, run func() error) error {
		if phase == vmm.PhaseQuiesce || phase == vmm.PhaseCapture {
			followed.Store(phase == stop)
		}
		return run()
	}
	return followed.Load
}

func (m *machine) muteConsole(when func() bool) {
	m.watchBus(watchedBus{dropPort: func(port uint16) bool { return port == consoleData && when() }})
}

// connectingElsewhere gives the clone's sockets a folder in which the host does not listen. A link keeps the
// host's own way in.
func connectingElsewhere(m *machine) {
	link, elsewhere := filepath.Join(m.Options.SocketDir, adapter.VsockSocket), m.Options.SocketDir+".sockets"
	m.Options.SocketDir = elsewhere
	m.after(vmm.PhaseDraw, func() {
		_ = errors.Join(os.Mkdir(elsewhere, 0o700), os.Symlink(filepath.Join(elsewhere, adapter.VsockSocket), link))
	})
	m.onClose = func() { _ = errors.Join(os.Remove(link), os.RemoveAll(elsewhere)) }
}

// refusing fails the load of each vCPU whose state it dislikes.
func refusing(reason string, dislikes func(m *machine, state *backend.VPState) bool) func(*machine) {
	return restoring(func(m *machine) {
		m.onLoad = func(vp *processor, state *backend.VPState) error {
			if dislikes(m, state) {
				return errors.New(reason)
			}
			return vp.VP.Load(state)
		}
	})
}

var livenessMutants = []Mutant{
	{
		ID: "deaf-after-pause", Title: "After a plain pause the devices never interrupt again", Requirements: of("LIFE-5"), Aim: of("life/after-pause"),
		vm: restoring(func(m *machine) { m.onSendMSI = m.resumedAfter(vmm.PhaseQuiesce) }),
	},
	{
		ID: "vp-not-resumed", Title: "A resume leaves the last VP stopped", Requirements: of("LIFE-5"), Aim: of("life/after-pause"),
		vm: restoring(func(m *machine) {
			afterPause := m.resumedAfter(vmm.PhaseQuiesce)
			m.onRun = func(ctx context.Context, vp *processor, bus backend.Bus) error {
				if afterPause() && vp.index == m.saved.Topology.Online-1 {
					<-ctx.Done()
				}
				return vp.VP.Run(ctx, bus)
			}
		}),
	},
	{
		ID: "mute-after-snapshot", Title: "A source that carries on has lost its console", Requirements: of("LIFE-5"), Aim: of("life/after-snapshot"),
		vm: restoring(func(m *machine) { m.muteConsole(m.resumedAfter(vmm.PhaseCapture)) }),
	},
	{
		ID: "outgoing-connections-lost", Title: "A clone's connections to the host go to the wrong folder",
		Requirements: of("LIFE-5"), Aim: of("life/after-restore"),
		vm: restoring(connectingElsewhere),
	},
	{
		ID: "old-connection-mutes", Title: "A clone whose guest has an old connection open loses its console",
		Requirements: of("LIFE-5"), Aim: of("life/after-restore"),
		vm: restoring(func(m *machine) {
			if m.hadOutgoingConnection() {
				m.muteConsole(func() bool { return true })
			}
		}),
	},
	{
		ID: "early-snapshot-refused", Title: "A restore fails if the guest had not set its vsock device up yet",
		Requirements: of("LIFE-5"), Aim: of("life/early-boot"),
		vm: refusing("the vsock device has no queues", func(m *machine, _ *backend.VPState) bool {
			return m.vsock().Transport.Queues[eventQueue].Descriptors == 0
		}),
	},
	{
		ID: "delivery-refused", Title: "State with an interrupt in delivery is refused", Requirements: of("LIFE-5"), Aim: of("life/interrupt-in-delivery"),
		vm: refusing("an interrupt is in delivery", func(_ *machine, state *backend.VPState) bool { return state.Portable.Events.Interrupt != nil }),
	},
}
