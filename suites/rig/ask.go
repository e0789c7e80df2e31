package rig

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness/adapter"
)

// NewProbe opens a connection of its own to the probe.
func (vm *VM) NewProbe(ctx context.Context) (*probe.Client, error) {
	for {
		conn, err := adapter.DialGuest(ctx, vm.T.Description.Transport, vm.Dir, probe.Port, adapter.ProbeSerialSocket)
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

// awaitProbe asks again and again, because a serial line loses what comes before the guest has opened it.
func (vm *VM) awaitProbe() (err error) {
	Eventually(vm.T, vm.T.Patience(30*time.Second), func() bool {
		_, err = TryAskFor(vm, vm.T.Patience(time.Second), probe.Connections, None)
		return err == nil || vm.Status().State == adapter.Stopped
	})
	return err
}

// Ask runs an operation in the guest. A guest that does not answer fails the case.
func Ask[Argument, Result any](vm *VM, op probe.Op[Argument, Result], argument Argument) Result {
	result, err := TryAsk(vm, op, argument)
	if errors.Is(err, probe.ErrFailed) {
		vm.T.Brokenf("%s: %v", vm.Name, err)
	}
	if err != nil {
		vm.T.Failf("%s: %v; its console ends with %q", vm.Name, err, vm.consoleTail())
	}
	return result
}

// TryAsk is Ask for a guest that may be gone.
func TryAsk[Argument, Result any](vm *VM, op probe.Op[Argument, Result], argument Argument) (Result, error) {
	return TryAskFor(vm, vm.T.Patience(15*time.Second), op, argument)
}

// TryAskFor is TryAsk with a time-out.
func TryAskFor[Argument, Result any](vm *VM, patience time.Duration, op probe.Op[Argument, Result], argument Argument) (result Result, err error) {
	ctx, cancel := context.WithTimeout(vm.T.Context(), patience)
	defer cancel()
	defer context.AfterFunc(vm.lost, cancel)()
	client, err := vm.probeClient(ctx)
	if err == nil {
		result, err = op.Call(ctx, client, argument)
	}
	if err != nil {
		vm.Disconnect()
	}
	return result, err
}

// Tell starts an operation in the guest without waiting for it.
func Tell[Argument, Result any](vm *VM, op probe.Op[Argument, Result], argument Argument) {
	Ask(vm, probe.Connections, None)
	vm.T.Try(op.Send(vm.probe, argument))
}

// Look returns the guest at a glance.
func (vm *VM) Look() probe.View { return Ask(vm, probe.Look, None) }

// RunWorkload has the workload run once more, and returns all its runs.
func (vm *VM) RunWorkload() []probe.Observation {
	runs := Ask(vm, probe.RunWorkload, vm.T.Patience(5*time.Second))
	if runs.Waiting > 0 {
		vm.T.Failf("the workload of %s does not run", vm.Name)
	}
	return runs.Seen
}

// CheckWorking checks that the guest runs, with its workload thawed.
func (vm *VM) CheckWorking(when string) bool {
	runs, err := TryAsk(vm, probe.RunWorkload, vm.T.Patience(2*time.Second))
	var observed any = fmt.Sprintf("%d requests unanswered", runs.Waiting)
	if err != nil {
		observed = err
	}
	return vm.T.Check(when+": the workload runs", err == nil && runs.Waiting == 0, "0 requests unanswered", observed)
}
