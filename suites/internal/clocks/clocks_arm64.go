package clocks

import (
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
)

var scaledTSC, synchronized, timerInCapture = needsTSC, needsTSC, needsTSC

var leaveForOtherRate, keepsRateOnArrival = needsTSC, needsTSC

// counterName is CNTVCT_EL0's in a check.
const counterName = "counter"

func readBack(t *harness.T, _ inject.Start) { needsTSC(t) }

func needsTSC(t *harness.T) { t.NotApplicablef("the case is about the TSC, which only x86-64 has") }
