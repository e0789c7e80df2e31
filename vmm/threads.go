package vmm

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/vmm/backend"
)

// stopTimeout bounds the wait for VPs to leave the guest.
const stopTimeout = 20 * time.Second

// vpThreads is one run of all VPs, each on an OS thread that ends with it.
type vpThreads struct {
	cancel context.CancelFunc
	// The threads wait at gate until the clocks and devices run.
	gate, ended chan struct{}
}

// enterVPs gives each VP a thread, which proves that it can enter the hypervisor and then waits. KVM takes a while to
// accept a VP's new thread, so a resume does this before it sets the clocks.
func (m *Machine) enterVPs(ctx context.Context) error {
	running, cancel := context.WithCancel(m.life)
	run := &vpThreads{cancel: cancel, gate: make(chan struct{}), ended: make(chan struct{})}
	m.threads = run
	checked := make(chan error, len(m.vps))
	var threads sync.WaitGroup
	for index, vp := range m.vps {
		threads.Add(1)
		go onOwnThread(fmt.Sprintf("vp%d", index), func() {
			defer threads.Done()
			checked <- onVP(index, "entering the hypervisor", dryRun(vp, m.board))
			select {
			case <-run.gate:
				if err := vp.Run(running, m.board); err != nil {
					m.stop(inPhase(PhaseRun, onVP(index, "running", err)))
				}
			case <-running.Done():
			}
		})
	}
	go func() {
		threads.Wait()
		close(run.ended)
	}()
	for range m.vps {
		select {
		case err := <-checked:
			if err != nil {
				return m.failStart(err)
			}
		case <-ctx.Done():
			return m.failStart(context.Cause(ctx))
		}
	}
	return nil
}

// startVPs starts every VP or none.
func (m *Machine) startVPs(ctx context.Context) error {
	if m.threads == nil {
		if err := m.enterVPs(ctx); err != nil {
			return err
		}
	}
	if err := m.partition.ThawTime(); err != nil {
		return m.failStart(fmt.Errorf("letting time run: %w", err))
	}
	if err := m.board.Start(); err != nil {
		return m.failStart(fmt.Errorf("starting the devices: %w", err))
	}
	if err := m.Err(); err != nil {
		return m.failStart(err)
	}
	m.boundary = nil
	close(m.threads.gate)
	return nil
}

func (m *Machine) failStart(err error) error {
	failure := inPhase(PhaseStart, err)
	failure.Undo = m.stopVPs()
	return failure
}

// dryRun enters the hypervisor without executing an instruction.
func dryRun(vp backend.VP, bus backend.Bus) error {
	done, cancel := context.WithCancel(context.Background())
	cancel()
	return vp.Run(done, bus)
}

// stopVPs returns once no VP and no device runs.
func (m *Machine) stopVPs() error {
	if m.threads == nil {
		return nil
	}
	m.threads.cancel()
	select {
	case <-m.threads.ended:
	case <-time.After(stopTimeout):
		err := fmt.Errorf("a VP did not leave the guest within %v", stopTimeout)
		m.stop(inPhase(PhaseQuiesce, err))
		return err
	}
	m.threads = nil
	m.board.Quiesce()
	return nil
}

// onOwnThread runs work on a named thread, which the runtime ends because it is never unlocked.
func onOwnThread(name string, work func()) {
	runtime.LockOSThread()
	if unix.Gettid() == os.Getpid() {
		// The main thread can never end. Holding it makes the next goroutine take another.
		defer runtime.UnlockOSThread()
		moved := make(chan struct{})
		go onOwnThread(name, func() {
			close(moved)
			work()
		})
		<-moved
		return
	}
	// The name is only for whoever reads /proc.
	_ = os.WriteFile("/proc/thread-self/comm", []byte(name), 0)
	work()
}
