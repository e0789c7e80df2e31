//go:build !amd64

package cpu

import "github.com/clonecheck/clonecheck/harness"

// Cases lists the group's cases.
var Cases = []harness.Case{foreignStateCase, {
	ID: "cpu/architecture", Title: "This architecture's registers survive, and its features are compared",
	Requirements: []string{"CPU-1", "CPU-2", "CPU-4"},
	Run:          func(t *harness.T) { t.Unavailablef("the suite knows only the registers and features of x86-64") },
}}
