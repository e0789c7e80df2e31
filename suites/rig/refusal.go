package rig

import (
	"fmt"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/harness/adapter"
)

// RestoreRequest is shorter to write.
type RestoreRequest = adapter.RestoreRequest

// Controlled is a restore with controls.
func Controlled(controls adapter.Controls) RestoreRequest {
	return RestoreRequest{Request: adapter.Request{Controls: controls}}
}

// CheckFailed checks that an operation failed for one of the causes, and ends the case if it succeeded.
func (vm *VM) CheckFailed(what string, failure *adapter.Error, causes ...adapter.Cause) {
	held := failure != nil && slices.Contains(causes, failure.Cause)
	vm.T.Check(what+": the error", held, "cause "+strings.ReplaceAll(strings.Trim(fmt.Sprint(causes), "[]"), " ", " or "), Describe(failure))
	vm.T.Must(failure != nil)
}

// CheckNoVPRan checks that a failed restore was a refusal, by its own claim and by evidence.
func (vm *VM) CheckNoVPRan(what string, failure *adapter.Error) {
	t := vm.T
	const form = "refused: %t, VPs run: %d, console bytes: %d"
	runs := 0
	if t.Description.Has(adapter.CountRuns) {
		runs = vm.Status().VPRuns
	} else {
		what += " (by its silence alone)"
	}
	expected, observed := fmt.Sprintf(form, true, 0, 0), fmt.Sprintf(form, failure.Refused, runs, len(vm.Console()))
	t.Check(what+": no VP ran", observed == expected, expected, observed)
}

// CheckRefused checks that a restore is refused: a typed error with the cause, no VP run, nothing left.
func (s *Snapshot) CheckRefused(baseline *ResourceUsage, what string, request RestoreRequest, causes ...adapter.Cause) *adapter.Error {
	vm, failure := s.Attempt(request)
	vm.CheckFailed(what, failure, causes...)
	vm.CheckNoVPRan(what, failure)
	baseline.CheckNothingLeft(what, vm)
	return failure
}
