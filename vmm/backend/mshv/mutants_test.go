package mshv

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/mshv/internal/model"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

// shortcuts are the steps of setting the clocks that a mutant leaves out.
type shortcuts struct{ freeze, readBack, secondVP bool }

type mutantBackend struct {
	backend.Backend
	shortcuts
}

func (m mutantBackend) NewPartition(config backend.Config) (backend.Partition, error) {
	p, err := m.Backend.NewPartition(config)
	if err != nil {
		return nil, err
	}
	if m.freeze {
		err = p.ThawTime()
	}
	return mutantPartition{p.(*partition), m.shortcuts}, err
}

type mutantPartition struct {
	*partition
	shortcuts
}

func (m mutantPartition) FreezeTime() error {
	if m.freeze {
		m.clock = clockFrozen
		return nil
	}
	return m.partition.FreezeTime()
}

func (m mutantPartition) NewVP(index int) (backend.VP, error) {
	v, err := m.partition.NewVP(index)
	return &mutantVP{VP: v, skipWrite: m.secondVP && index == 1, skipRead: m.readBack}, err
}

type mutantVP struct {
	backend.VP
	skipWrite, skipRead bool
	base                uint64
}

func (m *mutantVP) SetTSCBase(base uint64) error {
	if m.base = base; m.skipWrite {
		return nil
	}
	return m.VP.SetTSCBase(base)
}

func (m *mutantVP) TSCBase() (uint64, error) {
	if m.skipRead {
		return m.base, nil
	}
	return m.VP.TSCBase()
}

// A shortcut is caught by the lifecycle's read-back. One that fakes that too is caught by the model.
func TestClockShortcutsAreCaught(t *testing.T) {
	for _, c := range []struct {
		name      string
		skips     shortcuts
		defect    model.Defect
		refusedOn int
		violation string
	}{
		{name: "none", refusedOn: vmm.NoVP},
		{name: "freeze", skips: shortcuts{freeze: true}, refusedOn: 0, violation: "written while time runs"},
		{name: "one VP", skips: shortcuts{secondVP: true}, refusedOn: 1},
		{name: "one VP, by the hypervisor", defect: model.IgnoresSecondTSC, refusedOn: 1},
		{name: "read-back", skips: shortcuts{readBack: true}, refusedOn: vmm.NoVP, violation: "is read back"},
		{name: "read-back and one VP", skips: shortcuts{readBack: true, secondVP: true}, refusedOn: vmm.NoVP, violation: "no TSC written to VP 1"},
		{name: "read-back and freeze", skips: shortcuts{readBack: true, freeze: true}, refusedOn: vmm.NoVP, violation: "written while time runs"},
	} {
		t.Run(c.name, func(t *testing.T) {
			b := newBench(t, model.New(), contract.Frozen)
			dir := b.template()
			b.driver.SetDefects(c.defect)
			b.hypervisor = mutantBackend{b.hypervisor, c.skips}
			executed := b.driver.Executed()
			clone, err := b.tryRestore(dir)
			if err == nil {
				require.NoError(t, clone.Close())
			}

			if violations := strings.Join(b.driver.Violations(), "\n"); c.violation == "" {
				assert.Empty(t, violations)
			} else {
				assert.Contains(t, violations, c.violation)
			}
			var failure *vmm.Error
			switch {
			case c.refusedOn != vmm.NoVP:
				require.ErrorAs(t, err, &failure)
				assert.Equal(t, vmm.Error{Phase: vmm.PhaseClocks, VP: c.refusedOn, Cause: vmm.CauseClock, Refused: true, Err: failure.Err}, *failure)
				assert.Equal(t, executed, b.driver.Executed())
			case c.skips.freeze:
				require.ErrorContains(t, err, "wrong partition state")
			default:
				require.NoError(t, err)
			}
		})
	}
}
