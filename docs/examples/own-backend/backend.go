package main

import (
	"fmt"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm"
)

const name = "mine"

// mine, partition and vp borrow their other methods from KVM. Replace them one at a time.
type mine struct{ backend.Backend }

func open() (backend.Backend, error) {
	borrowed, err := kvm.Open()
	if err != nil {
		return nil, err
	}
	return mine{borrowed}, nil
}

func (mine) Name() string { return name }

func (m mine) CheckState(state backend.Private) error {
	borrowed, err := asKVM(state)
	if err != nil {
		return err
	}
	return m.Backend.CheckState(borrowed)
}

func (m mine) NewPartition(config backend.Config) (backend.Partition, error) {
	borrowed, err := m.Backend.NewPartition(config)
	if err != nil {
		return nil, err
	}
	return partition{borrowed}, nil
}

type partition struct{ backend.Partition }

func (p partition) NewVP(index int) (backend.VP, error) {
	borrowed, err := p.Partition.NewVP(index)
	if err != nil {
		return nil, err
	}
	return vp{borrowed}, nil
}

type vp struct{ backend.VP }

// Save puts the backend's own name on the state, so that no other backend loads it.
func (v vp) Save() (*backend.VPState, error) {
	state, err := v.VP.Save()
	if err != nil {
		return nil, err
	}
	state.Private.Backend = name
	return state, nil
}

func (v vp) Load(state *backend.VPState) error {
	borrowed, err := asKVM(state.Private)
	if err != nil {
		return err
	}
	return v.VP.Load(&backend.VPState{Portable: state.Portable, Private: borrowed})
}

// asKVM refuses the state of any other backend, and labels this one's for the borrowed methods.
func asKVM(state backend.Private) (backend.Private, error) {
	if state.Backend != name {
		return state, fmt.Errorf("%w: it was saved by backend %q, and this is %q", backend.ErrUnsupportedState, state.Backend, name)
	}
	state.Backend = "kvm"
	return state, nil
}
