package reports

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyARunInTheLabIsToldToUseIt(t *testing.T) {
	for name, c := range map[string]struct {
		host    Host
		backend string
		want    bool
	}{
		"the lab":              {Host{Environment: Emulated, Emulator: "qemu", Lab: true}, "kvm", true},
		"a target on TCG":      {Host{Environment: Emulated, Emulator: "qemu"}, "tcg", false},
		"the user's emulator":  {Host{Environment: Emulated, Emulator: "qemu"}, "kvm", false},
		"an old report of lab": {Host{Environment: Emulated}, "kvm", true},
		"an old report of TCG": {Host{Environment: Emulated}, "tcg", false},
		"hardware":             {Host{Environment: BareMetal}, "kvm", false},
	} {
		r := Report{Host: c.host, Target: Target{Backend: c.backend}}
		assert.Equal(t, c.want, strings.Contains(r.rerunAdvice(Case{}, nil), "--lab always"), name)
	}
}
