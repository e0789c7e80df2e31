package rig

import (
	"fmt"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
)

// explainHang adds the guest's state to a restore that the harness gave up on, and that is therefore still going.
// That tells a dead guest from a handshake that is stuck, and shows the step.
func (vm *VM) explainHang(failure *adapter.Error) {
	if failure.Cause != harness.CauseHang {
		return
	}
	if vm.undelivered != nil {
		failure.Message += fmt.Sprintf("; the handshake proxy could not be told to go on (%v)", vm.undelivered)
	}
	ctx, cancel := vm.T.WithTimeout(vm.T.Patience(time.Second))
	defer cancel()
	vm.Disconnect()
	var view probe.View
	client, err := vm.probeClient(ctx)
	if err == nil {
		view, err = probe.Look.Call(ctx, client, None)
	}
	if err != nil {
		failure.Message += "; the guest's probe does not answer either"
		return
	}
	failure.Message += fmt.Sprintf("; the guest's probe answers: VPs %v are online, and the kernel has reseeded for %d forks", view.Online, view.ForkReseeds)
}
