package bench

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/clonecheck/clonecheck/reports"
)

func TestTheTableMergesRowsAndShowsWhatIsMissing(t *testing.T) {
	host := reports.Host{CPU: "Model", Environment: reports.Emulated}
	a := Column{Target: reports.Target{Name: "a", Version: "1", Backend: "kvm"}, Host: host}
	b := Column{Target: reports.Target{Name: "b", Version: "2", Backend: "kvm"}, Host: host, Gaps: []Gap{{"density", "no room"}}}
	a.Figures = []Figure{{"restore", "ms", 12.34, 1234.5, 9}, {"live clones", "", 64, 64, 1}}
	b.Figures = []Figure{{"restore", "ms", 1, 2, 9}, {"restore: load", "ms", 0.5, 1, 9}}
	b.Ratio = &Ratio{P50: 12.34, Low: 9, High: 20.5, Rounds: 9}
	assert.Equal(t, `p50 / p99      a             b
restore (ms)   12.3 / 1234   1 / 2
  load (ms)    -             0.5 / 1
live clones    64            -

a restores in 12.34 of the time of b (the median of 9 rounds; 95% interval 9.00 to 20.50).
a 1 ran on kvm, emulated: Model.
b 2 ran on kvm, emulated: Model.
b, density: not measured: no room
Emulated times say nothing about hardware.
`, Results{Targets: []Column{a, b}}.Table())
}

func TestATargetsWordsStayText(t *testing.T) {
	hostile := Column{Target: reports.Target{Name: "a\x1b[2J"}, Gaps: []Gap{{"all", "\x1b[31m"}}}
	hostile.Figures = []Figure{{Name: "restore: \x1b[0m", Samples: 1}}
	assert.NotContains(t, Results{Targets: []Column{hostile}}.Table(), "\x1b")
}
