package rig

import (
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
)

// BeginBoot starts a guest, and returns as soon as its VPs run.
func BeginBoot(t *harness.T, g Guest) *VM {
	waitsForAgent := t.Description.Has(adapter.Repair)
	if waitsForAgent && !t.Description.Has(adapter.BootUnattended) {
		t.Unsupportedf(reports.LacksControl, "%s", adapter.BootUnattended.Unclaimed())
	}
	vm := newVM(t, "source", g)
	request := vm.bootRequest()
	request.SkipAgent = waitsForAgent
	t.Try(t.Target.Boot(t.Context(), request))
	return vm
}

// FinishBoot waits for a guest from BeginBoot, or a clone of one, and starts its workload.
func (vm *VM) FinishBoot() {
	// A clone faults on each small page that its boot touches. On a busy host that has made a boot eight times as slow.
	const slowdown = 10
	err := vm.awaitProbe(slowdown * bootsOf(vm.T).slowest)
	if err == nil {
		err = vm.startWorkload()
	}
	if err != nil {
		vm.Silentf("%s did not finish its boot: %v", vm.Name, err)
	}
}
