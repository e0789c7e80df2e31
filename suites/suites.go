// Package suites is the clone-restore contract and the cases that check it.
package suites

import (
	"slices"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/suites/internal/builds"
	"github.com/clonecheck/clonecheck/suites/internal/clocks"
	"github.com/clonecheck/clonecheck/suites/internal/cpu"
	"github.com/clonecheck/clonecheck/suites/internal/devices"
	"github.com/clonecheck/clonecheck/suites/internal/disk"
	"github.com/clonecheck/clonecheck/suites/internal/entropy"
	"github.com/clonecheck/clonecheck/suites/internal/generation"
	"github.com/clonecheck/clonecheck/suites/internal/lifecycle"
	"github.com/clonecheck/clonecheck/suites/internal/memory"
	"github.com/clonecheck/clonecheck/suites/internal/repair"
	"github.com/clonecheck/clonecheck/suites/internal/vps"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// All returns the whole suite. Groups that share guests are neighbours, which saves boots.
func All() harness.Suite {
	suite := harness.Suite{
		Requirements: slices.Clone(requirements),
		Bounds:       slices.Clone(rig.Bounds),
		Cases: slices.Concat(
			generation.Cases, vps.Cases, cpu.Marked(), clocks.Cases, lifecycle.Cases, disk.Cases, devices.Cases, memory.Cases, entropy.Cases, repair.Cases,
			builds.Cases,
		),
	}
	for i, c := range suite.Cases {
		suite.Cases[i].Quick = slices.Contains(quick, c.ID)
		suite.Cases[i].Waits, suite.Cases[i].Fills = slices.Contains(waiting, c.ID), filling().MatchString(c.ID)
	}
	return suite
}
