//go:build !amd64

package clocks

import (
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
)

var scaledTSC = needsTSC

func readBack(t *harness.T, _ inject.Start) { needsTSC(t) }

func needsTSC(t *harness.T) { t.Unavailablef("the case changes the TSC, which only x86-64 has") }
