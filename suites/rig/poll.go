package rig

import (
	"context"
	"time"

	"github.com/clonecheck/clonecheck/harness"
)

// Eventually polls a condition until the timeout, which harness.T.WithTimeout extends under load.
func Eventually(t *harness.T, timeout time.Duration, holds func() bool) bool {
	ctx, cancel := t.WithTimeout(timeout)
	defer cancel()
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		// The last look comes after the deadline, so a stall of the harness cannot cost it.
		expired := ctx.Err() != nil
		if holds() {
			return true
		}
		if expired && t.Context().Err() == nil {
			return false
		}
		Sleep(t, pause)
	}
}

// Sleep waits, or ends a case whose time is up.
func Sleep(t *harness.T, d time.Duration) {
	select {
	case <-time.After(d):
	case <-t.Context().Done():
		t.Brokenf("the case was cut short: %v", context.Cause(t.Context()))
	}
}

// During names another requirement for the checks that run makes, those in helpers included.
func During(t *harness.T, requirement string, run func()) {
	outer := t.Checker
	t.About(requirement)
	run()
	t.Checker = outer
}
