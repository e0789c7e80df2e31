package mutants

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/vmm"
)

// leaking is a fault that strikes as each clone ends.
func leaking(leak func(m *machine)) func(*machine) {
	return restoring(func(m *machine) { m.onClose = func() { leak(m) } })
}

// onePhase is an adapter that names a single phase, and passes a cancel on only there or once the vCPUs run.
func onePhase(a *target) {
	a.describe = func(d *adapter.Description) { d.RestorePhases = d.RestorePhases[:1] }
	a.cancel = func(ctx context.Context, r adapter.Request) error {
		if status, err := a.Status(ctx, r); err == nil && !status.Holding && status.VPRuns == 0 {
			return nil
		}
		return a.Target.Cancel(ctx, r)
	}
}

var repairMutants = []Mutant{
	{
		ID: "early-thaw", Title: "The agent thaws the workload once the kernel has its seed",
		Requirements: of("REP-1"), Also: of("REP-5"), Aim: of("rep/step-order", "rep/held-until-commit"),
		agent: func(s *system) { s.rekey = func() error { return errors.Join(s.System.Rekey(), s.System.Thaw()) } },
	},
	{
		ID: "never-frozen", Title: "The agent says that the workload is held, and it is not", Requirements: of("REP-1"), Also: of("REP-5"), Aim: of("rep/held-until-commit"),
		agent: func(s *system) { s.freeze = func(context.Context) error { return nil } },
	},
	{
		ID: "clock-after-identity", Title: "The agent sets the clock after the identity", Requirements: of("REP-1"), Also: of("REP-5", "CLK-7"), Aim: of("rep/step-order"),
		agent: func(s *system) {
			var deferred time.Time
			s.setWallClock = func(now time.Time) error {
				deferred = now
				return nil
			}
			s.setIdentity = func(id protocol.Identity) error {
				return errors.Join(s.System.SetIdentity(id), s.System.SetWallClock(deferred))
			}
		},
	},
	{
		ID: "ready-before-guest", Title: "The host reports readiness as soon as it has sent the commit",
		Requirements: of("REP-1"), Also: of("REP-3"), Aim: of("rep/held-until-commit"),
		vm: restoring(func(m *machine) {
			m.onRequest = func(request *protocol.Message) *protocol.Message {
				if request.Type == protocol.Commit {
					return &protocol.Message{Type: protocol.Ready}
				}
				return nil
			}
		}),
	},
	{
		ID: "boot-id-kept", Title: "A clone keeps its parent's boot ID", Requirements: of("REP-2"), Aim: of("rep/identity"),
		agent: func(s *system) {
			s.setIdentity = func(id protocol.Identity) error {
				old, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
				id.BootID = strings.TrimSpace(string(old))
				return errors.Join(err, s.System.SetIdentity(id))
			}
		},
	},
	{
		ID: "one-hostname", Title: "Every clone is given the same host name", Requirements: of("REP-2"), Aim: of("rep/identity"),
		vm: restoring(func(m *machine) {
			if m.Restore.Identity.Hostname == "" {
				m.Restore.Identity.Hostname = "clone"
			}
		}),
	},
	{
		ID: "silence-is-consent", Title: "At the deadline the clone is taken to be ready", Requirements: of("REP-3"), Aim: of("rep/silent-guest"),
		vm: restoring(func(m *machine) {
			m.onPhase = func(_ context.Context, phase vmm.Phase, run func() error) error {
				if err := run(); phase != vmm.PhaseRepair && phase != vmm.PhaseCommit || !errors.Is(err, context.DeadlineExceeded) {
					return err
				}
				return nil
			}
		}),
	},
	{
		ID: "cancel-ignored", Title: "A cancel is acknowledged and has no effect", Requirements: of("REP-4"), Aim: of("rep/cancel-wins"),
		target: func(a *target) { a.cancel = func(context.Context, adapter.Request) error { return nil } },
	},
	{
		ID: "cancel-slow-in-phase", Title: "One phase takes 12 seconds to notice a cancel",
		Requirements: of("REP-4"), Aim: of("rep/cancel-each-phase"),
		vm: restoring(func(m *machine) {
			m.onPhase = func(ctx context.Context, phase vmm.Phase, run func() error) error {
				if phase == vmm.PhaseTimers && ctx.Err() != nil {
					time.Sleep(12 * time.Second)
				}
				return run()
			}
		}),
	},
	{
		ID: "cancel-in-one-phase", Title: "The adapter names the one early phase in which a cancel works", Kind: Lie,
		Requirements: of("REP-4"), Aim: of("rep/cancel-each-phase"),
		target: onePhase,
	},
	{
		ID: "repair-error-swallowed", Title: "The agent reports a rekey that failed as done", Requirements: of("REP-5"), Aim: of("rep/failed-step"),
		agent: func(s *system) {
			s.rekey = func() error {
				_ = s.System.Rekey()
				return nil
			}
		},
	},
	{
		ID: "stale-ack-accepted", Title: "The host does not look at an acknowledgement's transaction",
		Requirements: of("REP-5"), Aim: of("rep/bad-acknowledgement"),
		vm: restoring(func(m *machine) {
			m.onAck = func(request protocol.Message, ack *protocol.Message) { ack.Transaction = request.Transaction }
		}),
	},
	{
		ID: "foreign-ack-accepted", Title: "The host does not look at an acknowledgement's generation",
		Requirements: of("REP-5"), Aim: of("rep/bad-acknowledgement"),
		vm: restoring(func(m *machine) {
			m.onAck = func(request protocol.Message, ack *protocol.Message) { ack.Generation = request.Generation }
		}),
	},
	{
		ID: "capability-unchecked", Title: "Required capabilities are not checked", Requirements: of("REP-5"), Aim: of("rep/missing-capability"),
		vm: restoring(func(m *machine) { m.Restore.Require = []protocol.Step{} }),
	},
	{
		ID: "leaked-descriptor", Title: "Each clone leaves a descriptor open", Requirements: of("REP-6"), Aim: of("rep/nothing-left"),
		vm: leaking(func(*machine) { _, _ = unix.Eventfd(0, unix.EFD_CLOEXEC) }),
	},
	{
		ID: "leaked-mapping", Title: "Each clone leaves its snapshot mapped", Requirements: of("REP-6"), Aim: of("rep/nothing-left"),
		vm: leaking(func(m *machine) {
			if file, err := os.Open(filepath.Join(m.Snapshot, "memory")); err == nil {
				_, _ = unix.Mmap(int(file.Fd()), 0, os.Getpagesize(), unix.PROT_READ, unix.MAP_PRIVATE)
				file.Close()
			}
		}),
	},
	{
		ID: "leaked-thread", Title: "Each clone leaves a thread parked", Requirements: of("REP-6"), Aim: of("rep/nothing-left"),
		vm: leaking(func(*machine) {
			go func() {
				runtime.LockOSThread()
				select {}
			}()
		}),
	},
	{
		ID: "helper-leaves-group", Title: "Each clone leaves an orphaned helper in a process group of its own",
		Requirements: of("REP-6"), Aim: of("rep/nothing-left"),
		vm: leaking(func(*machine) { orphanHelper(&syscall.SysProcAttr{Setpgid: true}) }),
	},
	{
		ID: "helper-leaves-session", Title: "Each clone leaves a helper that has made itself a daemon",
		Requirements: of("REP-6"), Aim: of("rep/nothing-left"),
		vm: leaking(func(*machine) { orphanHelper(&syscall.SysProcAttr{Setsid: true}) }),
	},
	{
		ID: "stale-socket", Title: "A failed restore leaves a socket behind", Requirements: of("REP-6"), Aim: of("rep/cancel-each-phase"),
		target: onFailedRestore(func(r adapter.RestoreRequest, _ *adapter.Error) {
			if listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(r.Dir, "api.sock")}); err == nil {
				listener.SetUnlinkOnClose(false)
				listener.Close()
			}
		}),
	},
	{
		ID: "unreaped-process", Title: "A failed restore kills a helper and does not wait for it", Requirements: of("REP-6"), Aim: of("rep/cancel-each-phase"),
		target: onFailedRestore(func(adapter.RestoreRequest, *adapter.Error) {
			if helper := exec.Command("/proc/self/exe", "--version"); helper.Start() == nil {
				_ = helper.Process.Kill()
				_ = helper.Process.Release()
			}
		}),
	},
}
