package rig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"syscall"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
)

// DialProbe makes one attempt at a bare connection to the probe.
func (vm *VM) DialProbe(ctx context.Context) (net.Conn, error) {
	dial := func(port uint32) (net.Conn, error) {
		return adapter.DialGuest(ctx, vm.T.Description.Transport, vm.Dir, port, adapter.ProbeSerialSocket)
	}
	port := probe.PortOf(vm.restores())
	conn, err := dial(port)
	// An adapter may forward only the ports that the kernel command line names.
	if port != probe.Port && errors.Is(err, io.EOF) {
		return dial(probe.Port)
	}
	return conn, err
}

// NewProbe opens a connection of its own to the probe.
func (vm *VM) NewProbe(ctx context.Context) (*probe.Client, error) {
	for {
		conn, err := vm.DialProbe(ctx)
		if err == nil {
			return probe.NewClient(conn), nil
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("no connection to the probe: %w", err)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (vm *VM) probeClient(ctx context.Context) (_ *probe.Client, err error) {
	if vm.probe == nil {
		vm.probe, err = vm.NewProbe(ctx)
	}
	return vm.probe, err
}

// Disconnect closes the connection to the probe. The next question opens another.
func (vm *VM) Disconnect() {
	if vm.probe != nil {
		vm.probe.Close()
		vm.probe = nil
	}
}

// Idle closes the connection to the probe, and waits for the guest's devices to go idle.
func (vm *VM) Idle() {
	vm.Disconnect()
	Sleep(vm.T, vm.T.Patience(50*time.Millisecond))
}

// awaitProbe asks again and again, because a serial line loses what comes before the guest has opened it.
func (vm *VM) awaitProbe(atLeast time.Duration) (err error) {
	Eventually(vm.T, max(vm.T.Patience(30*time.Second), atLeast), func() bool {
		_, err = TryAskFor(vm, vm.T.Patience(time.Second), probe.Connections, None)
		return err == nil || vm.Status().State == adapter.Stopped
	})
	return err
}

// Ask runs an operation in the guest. If the guest does not answer, it ends the case as Silentf does.
func Ask[Argument, Result any](vm *VM, op probe.Op[Argument, Result], argument Argument) Result {
	result, err := TryAsk(vm, op, argument)
	if errors.Is(err, probe.ErrFailed) {
		vm.T.Brokenf("%s: %v", vm.Name, err)
	}
	if err != nil {
		vm.Silentf("%s: %v", vm.Name, err)
	}
	return result
}

// TryAsk is Ask, but returns the error of a guest that does not answer or of an operation that fails.
func TryAsk[Argument, Result any](vm *VM, op probe.Op[Argument, Result], argument Argument) (Result, error) {
	timeout := vm.T.Patience(15 * time.Second)
	// An operation may be slow, but a connection and a look are not.
	if vm.silence > 0 && op.String() == probe.Look.String() {
		timeout = vm.silence
	} else if vm.silence > 0 && vm.probe == nil {
		ctx, cancel := vm.T.WithTimeout(vm.silence)
		defer cancel()
		defer context.AfterFunc(vm.lost, cancel)()
		if _, err := vm.probeClient(ctx); err != nil {
			return *new(Result), err
		}
	}
	return TryAskFor(vm, timeout, op, argument)
}

// TryAskFor is TryAsk with a timeout.
func TryAskFor[Argument, Result any](vm *VM, timeout time.Duration, op probe.Op[Argument, Result], argument Argument) (Result, error) {
	ctx, cancel := vm.T.WithTimeout(timeout)
	defer cancel()
	return call(ctx, vm, op, argument)
}

// TryAskRunning is TryAskFor for a long wait, which it gives up once the VM has stopped.
func TryAskRunning[Argument, Result any](vm *VM, timeout time.Duration, op probe.Op[Argument, Result], argument Argument) (Result, error) {
	limited, cancel := vm.T.WithTimeout(timeout)
	defer cancel()
	ctx, giveUp := context.WithCancelCause(limited)
	defer giveUp(nil)
	target := vm.T.Target
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(2 * time.Second):
			}
			if status, err := target.Status(context.WithoutCancel(ctx), adapter.Request{VM: vm.Name}); err == nil && status.State == adapter.Stopped {
				giveUp(errors.New("the guest has stopped"))
			}
		}
	}()
	return call(ctx, vm, op, argument)
}

func call[Argument, Result any](ctx context.Context, vm *VM, op probe.Op[Argument, Result], argument Argument) (result Result, err error) {
	vm.T.Examine(vm.Name)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(vm.lost, cancel)()
	defer func(started time.Time) { vm.logProbeCall(op, started, err) }(time.Now())
	client, err := vm.probeClient(ctx)
	if err == nil {
		result, err = op.Call(ctx, client, argument)
	}
	if err != nil {
		vm.Disconnect()
	} else {
		vm.lastAnswer = answer{op.String(), time.Now()}
		if vm.hearing != nil {
			vm.hearing.answered.Store(true)
		}
	}
	return result, err
}

// Tell starts an operation in the guest without waiting for it.
func Tell[Argument, Result any](vm *VM, op probe.Op[Argument, Result], argument Argument) {
	Ask(vm, probe.Connections, None)
	started := time.Now()
	err := op.Send(vm.probe, argument)
	vm.logProbeCall(op, started, err)
	if err != nil {
		vm.Silentf("%s: sending %s: %v", vm.Name, op, err)
	}
}

// logProbeCall leaves out arguments, results and messages, because they may hold a seed.
func (vm *VM) logProbeCall(op fmt.Stringer, started time.Time, err error) {
	attributes := []any{"operation", op.String(), "vm", vm.Name, "took", time.Since(started)}
	if errors.Is(err, probe.ErrFailed) {
		attributes = append(attributes, "error", "failed in the guest")
	} else if err != nil {
		attributes = append(attributes, "error", "no answer")
	}
	slog.Debug("probe call", attributes...)
}

// Look reads the guest's generation ID, its online vCPUs and the state of its workload.
func (vm *VM) Look() probe.View { return Ask(vm, probe.Look, None) }

// RunWorkload has the workload run once more, and returns all its runs.
func (vm *VM) RunWorkload() []probe.Observation {
	runs := Ask(vm, probe.RunWorkload, vm.T.Patience(5*time.Second))
	if runs.Waiting > 0 {
		vm.Silentf("the workload of %s does not run", vm.Name)
	}
	return runs.Seen
}

// CheckWorking checks that the guest answers and that its workload runs. The checker is that of Liveness, unless the
// case's own requirement promises a running guest.
func (vm *VM) CheckWorking(checker harness.Checker, when string) bool {
	runs, err := TryAsk(vm, probe.RunWorkload, vm.T.Patience(2*time.Second))
	var observed any = fmt.Sprintf("%d requests unanswered", runs.Waiting)
	if err != nil {
		observed = fmt.Sprintf("%v; %s", err, vm.SignsOfLife())
	}
	return checker.Check(when+": the workload runs", err == nil && runs.Waiting == 0, "0 requests unanswered", observed)
}

// AskEarly is TryAskFor for a clone that may not have run yet. The operation must be safe to repeat, because a connection
// that is opened so early may be ended along with the source's.
func AskEarly[Argument, Result any](vm *VM, timeout time.Duration, op probe.Op[Argument, Result], argument Argument) (Result, error) {
	early := vm.probe == nil && !vm.Restoring.EndsWithin(0)
	result, err := TryAskFor(vm, timeout, op, argument)
	if early && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)) {
		return TryAskFor(vm, timeout, op, argument)
	}
	return result, err
}
