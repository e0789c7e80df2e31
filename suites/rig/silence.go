package rig

import (
	"context"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/internal/proctree"
)

// silenceOf returns ten times the slowest boot on this host, which is far more work than any answer or restore. It returns zero
// for a guest that is larger than usual, since a boot says little of that one.
func silenceOf(t *harness.T, g Guest) time.Duration {
	slowest := bootsOf(t).slowest
	if slowest == 0 || g.MemoryMiB != 0 || g.BootTimeout != 0 || g.VPs > Plain.VPs || t.Guest.MemoryMiB > harness.DefaultMemoryMiB {
		return 0
	}
	return min(max(10*slowest, t.Patience(5*time.Second)), t.Patience(15*time.Second))
}

// answer is a reply of the probe.
type answer struct {
	op string
	at time.Time
}

// SignsOfLife says what a silent guest last did, whether it runs and which of its channels answer, for the reason of a
// failure. It takes over the guest's serial lines, so the case must not use the VM again.
func (vm *VM) SignsOfLife() string {
	signs := []string{"it has not answered since it was started"}
	if last := vm.lastAnswer; last.op != "" {
		signs[0] = fmt.Sprintf("its last answer was to %s, %v ago", last.op, time.Since(last.at).Round(100*time.Millisecond))
	} else if vm.From != nil {
		signs[0] = "it has not answered since its restore"
		vm.hearing.doubted.Store(true)
	}
	// This call also ends the case if the adapter has died.
	switch status := vm.Status(); {
	case status.Error != nil:
		signs = append(signs, fmt.Sprintf("the VM has stopped: %v", status.Error))
	case status.State == adapter.Stopped || status.State == adapter.Paused:
		signs = append(signs, fmt.Sprintf("the VM is %s", status.State))
	default:
		signs = append(signs, vm.describeActivity(), vm.describeProbe())
		// An operation in progress has the agent's channel, and the proxy would hold a hello.
		if status.State == adapter.Running && !vm.Guest.Proxied {
			signs = append(signs, vm.describeAgent())
		}
	}
	return strings.Join(append(signs, vm.DescribeConsole()), "; ")
}

// describeActivity tells vCPUs that spin from those that do not run, as far as the host shows it.
func (vm *VM) describeActivity() string {
	written, used, started := len(vm.Console()), targetCPUTime(vm.T), time.Now()
	Sleep(vm.T, 500*time.Millisecond)
	share := 100 * (targetCPUTime(vm.T) - used) / time.Since(started).Seconds()
	switch {
	case len(vm.Console()) > written:
		return "its VPs run, and still write to its console"
	case used == 0:
		return "the adapter says that it runs"
	case share < 10:
		return fmt.Sprintf("its VPs are idle or stopped (the target uses %.0f%% of a CPU)", share)
	}
	return fmt.Sprintf("its VPs may be running (the target, with all its VMs, uses %.0f%% of a CPU)", share)
}

// targetCPUTime is in seconds, and zero if /proc does not show the target.
func targetCPUTime(t *harness.T) (seconds float64) {
	descendants, _ := proctree.Descendants(t.TargetPID, nil)
	for _, pid := range append(descendants, t.TargetPID) {
		if process, err := procfs.NewProc(pid); err == nil {
			if stat, err := process.Stat(); err == nil {
				seconds += stat.CPUTime()
			}
		}
	}
	return seconds
}

func (vm *VM) describeProbe() string {
	ctx, cancel := vm.T.WithTimeout(vm.T.Patience(time.Second))
	defer cancel()
	vm.Disconnect()
	conn, err := vm.DialProbe(ctx)
	if err != nil {
		return "the guest's probe does not answer either, and no new connection is accepted"
	}
	client := probe.NewClient(conn)
	defer client.Close()
	view, err := probe.Look.Call(ctx, client, None)
	switch {
	case err == nil:
		return fmt.Sprintf("the guest's probe answers: VPs %v are online, and the kernel has reseeded for %d forks", view.Online, view.ForkReseeds)
	case vm.T.Description.Transport == adapter.Vsock:
		return "the guest's kernel accepts a new connection, but its probe does not answer there"
	}
	return "the guest's probe does not answer either"
}

func (vm *VM) describeAgent() string {
	ctx, cancel := vm.T.WithTimeout(vm.T.Patience(500 * time.Millisecond))
	defer cancel()
	agent := protocol.Host{Dial: func(ctx context.Context) (net.Conn, error) {
		return adapter.DialGuest(ctx, vm.T.Description.Transport, vm.Dir, protocol.Port, adapter.AgentSerialSocket)
	}}
	defer agent.Close()
	if agent.AwaitAgent(ctx) != nil {
		return "its agent does not answer a new connection"
	}
	return "its agent answers"
}

// explainHang adds the guest's state to the failure of an operation that waited for it in vain. That tells a dead guest
// from a handshake that is stuck.
func (vm *VM) explainHang(failure *adapter.Error) {
	switch failure.Cause {
	case harness.CauseHang:
		if vm.Undelivered != nil {
			failure.Message += fmt.Sprintf("; the handshake proxy could not be told to go on (%v)", vm.Undelivered)
		}
		failure.Message += "; " + vm.SignsOfLife()
	case adapter.CauseDeadline, adapter.CauseGuest:
		failure.Message += "; " + vm.DescribeConsole()
	}
}
