package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/suites/commands/bench"
)

func TestBenchMeasuresWhatItCanAndNamesTheRest(t *testing.T) {
	s := newSite(t)
	r := s.startCommand("bench", "--target", "kvm,firecracker", "--vmm-path", "./absent", "--run", "restore|density|burst", "--restores", "2", "--clones", "3")
	r.passes()
	text, err := os.ReadFile(filepath.Join(s.out, "bench", bench.File))
	require.NoError(t, err)
	var results bench.Results
	require.NoError(t, json.Unmarshal(text, &results))
	require.Len(t, results.Targets, 2)

	p50 := map[string]float64{}
	for _, figure := range results.Targets[0].Figures {
		p50[figure.Name] = figure.P50
	}
	assert.Positive(t, p50["restore to ready: process start"])
	assert.Positive(t, p50["restore to ready: repair"])
	assert.Greater(t, p50["restore to ready"], p50["restore to ready: process start"]+p50["restore to ready: repair"])
	assert.InDelta(t, 3, p50["handshake round trips"], 0)
	assert.InDelta(t, 3, p50["live clones"], 0)
	assert.InDelta(t, 3, p50["restores at once"], 0)
	assert.Positive(t, p50["live clones: private memory of each"])
	assert.Empty(t, results.Targets[1].Figures)
	assert.Contains(t, r.shown.String(), "firecracker, all: not measured")
}

func TestAWorkingSetSparesLaterClonesTheirFaults(t *testing.T) {
	s := newSite(t)
	// Only in the lab are KVM's counters sure to be readable. Each target's first clone is not counted.
	r := s.startCommand("bench", "--lab", "always", "--target", "kvm,kvm", "--run", "restore", "--restores", "3")
	r.passes()
	text, err := os.ReadFile(filepath.Join(s.out, "bench", bench.File))
	require.NoError(t, err)
	var results bench.Results
	require.NoError(t, json.Unmarshal(text, &results))
	require.Len(t, results.Targets, 2)
	figures := results.Targets[0].Figures
	at := slices.IndexFunc(figures, func(f bench.Figure) bool { return f.Name == "VM exits: memory faults" })
	require.NotEqual(t, -1, at)
	assert.Less(t, figures[at].P50, 300.0)
	require.NotNil(t, results.Targets[1].Ratio)
	assert.Equal(t, 3, results.Targets[1].Ratio.Rounds)
}

func TestWrongUseOfBenchAndSoak(t *testing.T) {
	s := newSite(t)
	s.startCommand("bench", "--target", "kvm,nonsense").refuses(2, "nonsense")
	s.startCommand("bench", "--target", "unix:socket").refuses(2, "exec:PATH")
	s.startCommand("bench", "--target", "qemu,firecracker", "--vmm-path", "/bin/true").refuses(2, "exactly one")
	s.startCommand("bench", "--run", "nothing").refuses(2, "density")
	s.startCommand("bench", "--restores", "0").refuses(2, "1 to 1000")
	s.startCommand("bench", "--target", "firecracker", "--vmm-path", "./absent").refuses(3, "nothing could be measured")
	s.startCommand("soak", "--restores", "1").refuses(2, "--restores")
}

// The two share their scratch folder, and only the broken one may fail.
func TestTwoSoaksAtOnce(t *testing.T) {
	s := newSite(t)
	leaky := s.write("leaky", fmt.Sprintf("#!/bin/sh\nexec %q adapter kvm leaked-descriptor\n", clonecheck))
	broken := s.startCommand("soak", "--restores", "20", "--lab", "always", "--target", "exec:"+leaky, "--lab-carry", clonecheck)
	sound := s.startCommand("soak", "--restores", "20")
	broken.refuses(1, "what is left", "descriptor")
	sound.passes()
	assert.Contains(t, sound.shown.String(), "20 of 20 restores")
	assert.Contains(t, sound.shown.String(), "error cancelled")
}
