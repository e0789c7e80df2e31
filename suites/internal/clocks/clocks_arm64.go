package clocks

import (
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
)

var scaledTSC, synchronized, timerInCapture = needsTSC, needsTSC, needsTSC

var leaveForOtherRate, keepsRateOnArrival = needsTSC, needsTSC

func readBack(t *harness.T, _ inject.Start) { needsTSC(t) }

func needsTSC(t *harness.T) { t.NotApplicablef("the case is about the TSC, which only x86-64 has") }
