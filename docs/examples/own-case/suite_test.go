// Package owncase_test runs the suite, and a case of its own, from another module.
package owncase_test

import (
	"testing"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/suitetest"
	"github.com/clonecheck/clonecheck/harness/target/intree"
	"github.com/clonecheck/clonecheck/suites"
	"github.com/clonecheck/clonecheck/suites/rig"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm"
)

var differs = harness.Case{
	ID: "gen/differs", Title: "A clone's ID is not its parent's",
	Requirements: []string{"GEN-1"}, Needs: []adapter.Capability{adapter.GenerationID},
	Run: func(t *harness.T) {
		template := rig.Template(t, rig.Plain)
		parent, id := template.Before.Generation, template.Raw().Look().Generation
		t.Check("the clone's ID", id != parent, "not "+parent.String(), id)
	},
}

func TestConformance(t *testing.T) {
	suite := suites.All()
	suite.Cases = append(suite.Cases, differs)
	suitetest.Run(t, suite, suitetest.Options{
		// Return your own adapter.Target here, or set Target to "exec:./adapter".
		NewTarget: func() adapter.Target { return intree.New(intree.Config{Backend: "kvm", Open: kvm.Open}) },
		// Leave this out to run every case.
		Run: "gen/(differs|fresh-id)",
	})
}
