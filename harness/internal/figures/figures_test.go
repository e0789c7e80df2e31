package figures

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/reports"
)

func TestTheTableMergesRowsAndShowsWhatIsMissing(t *testing.T) {
	host := reports.Host{CPU: "Model", Environment: reports.Emulated}
	a := Column{Target: reports.Target{Name: "a", Version: "1", Backend: "kvm"}, Host: host}
	b := Column{Target: reports.Target{Name: "b", Version: "2", Backend: "kvm"}, Host: host, Gaps: []Gap{{"density", "no room"}}}
	require.NoError(t, a.Add([]string{
		`{"name":"restore","unit":"ms","p50":12.34,"p99":1234.5,"samples":9}`, `{"name":"live clones","p50":64,"p99":64,"samples":1}`,
	}))
	require.NoError(t, b.Add([]string{
		`{"name":"restore","unit":"ms","p50":1,"p99":2,"samples":9}`, `{"name":"restore: load","unit":"ms","p50":0.5,"p99":1,"samples":9}`,
	}))
	assert.Equal(t, `p50 / p99      a             b
restore (ms)   12.3 / 1234   1 / 2
  load (ms)    -             0.5 / 1
live clones    64            -

a 1 ran on kvm, emulated: Model.
b 2 ran on kvm, emulated: Model.
b, density: not measured: no room
Emulated times say nothing about hardware.
`, Results{Targets: []Column{a, b}}.Table())
}

func TestATargetsWordsStayText(t *testing.T) {
	hostile := Column{Target: reports.Target{Name: "a\x1b[2J"}, Gaps: []Gap{{"all", "\x1b[31m"}}}
	require.NoError(t, hostile.Add([]string{`{"name":"restore: \u001b[0m","samples":1}`}))
	assert.NotContains(t, Results{Targets: []Column{hostile}}.Table(), "\x1b")
}
