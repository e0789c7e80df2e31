package harness

import (
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/reports"
)

// ObserverMode is the user's say in when the observer supplies test controls. The zero value is ObserveAuto.
type ObserverMode string

// The modes.
const (
	// ObserveAuto supplies the controls that the adapter lacks.
	ObserveAuto   ObserverMode = "auto"
	ObserveAlways ObserverMode = "always"
	ObserveNever  ObserverMode = "never"
)

// Validate rejects an unknown mode. Callers prefix the error with the flag's name.
func (m ObserverMode) Validate() error {
	if !slices.Contains([]ObserverMode{"", ObserveAuto, ObserveAlways, ObserveNever}, m) {
		return fmt.Errorf("is %q; use auto, always or never", m)
	}
	return nil
}

// obstacle says why the running target cannot be observed, or returns nothing.
func (s *Session) obstacle() string {
	switch {
	case s.Observer == ObserveNever || len(s.Self) == 0:
		return "the observer is turned off"
	case s.description.Backend != "kvm":
		return "the observer sees only a VMM on KVM"
	case s.target.process == nil:
		return "the observer cannot trace an adapter that the harness did not start"
	}
	return ""
}

// fit returns the case as it is to run on this target. If that would be from outside but cannot be, it says why.
func (s *Session) fit(c Case) (_ Case, obstacle string) {
	lacksControl := slices.ContainsFunc(c.Needs, func(need adapter.Capability) bool { return need.IsControl() && !s.description.Has(need) })
	if c.Outside == nil || !lacksControl && s.Observer != ObserveAlways {
		return c, ""
	}
	if obstacle = s.obstacle(); obstacle == "" {
		c.Run, c.Needs = c.Outside, slices.DeleteFunc(slices.Clone(c.Needs), adapter.Capability.IsControl)
	}
	return c, obstacle
}

// CanObserve says whether Observe applies to this target.
func (t *T) CanObserve() bool { return t.session.obstacle() == "" }

// WouldObserve says whether the observer is to supply a control that a case can do without.
func (t *T) WouldObserve(control adapter.Capability) bool {
	return t.CanObserve() && (t.session.Observer == ObserveAlways || !t.Description.Has(control))
}

// Observe replaces the adapter by one that runs under the observer, which hides the KVM features that host names. That
// lasts until the next restart, or the end of the case. The case must have destroyed its VMs.
func (t *T) Observe(host observer.Host) {
	s := t.session
	if obstacle := s.obstacle(); obstacle != "" {
		t.Unsupportedf(reports.LacksControl, "%s", obstacle)
	}
	s.StopTarget()
	if _, err := s.startObserved(t.ctx, host); err != nil {
		// The case's end needs an adapter that answers. If none starts, the observer is not to blame.
		t.RestartTarget()
		if exit.Of(err) == exit.Unavailable {
			t.Unavailablef("%v", err)
		}
		t.Brokenf("under the observer: %v", err)
	}
	t.useTarget()
}

// Observer returns the observer that the adapter runs under, or nil.
func (t *T) Observer() *observer.Client { return t.target.observer }
