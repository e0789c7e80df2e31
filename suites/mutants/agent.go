package mutants

import (
	"context"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/guestagent/repair"
)

// system is the agent's machine with some calls replaced. The embedded System is the real one.
type system struct {
	repair.System
	freeze       func(context.Context) error
	thaw         func() error
	setWallClock func(time.Time) error
	setIdentity  func(protocol.Identity) error
	addEntropy   func([]byte) error
	rekey        func() error
	onlineVPs    func() ([]int, error)
}

func (s *system) Freeze(ctx context.Context) error       { return s.freeze(ctx) }
func (s *system) Thaw() error                            { return s.thaw() }
func (s *system) SetWallClock(now time.Time) error       { return s.setWallClock(now) }
func (s *system) SetIdentity(id protocol.Identity) error { return s.setIdentity(id) }
func (s *system) AddEntropy(seed []byte) error           { return s.addEntropy(seed) }
func (s *system) Rekey() error                           { return s.rekey() }
func (s *system) OnlineVPs() ([]int, error)              { return s.onlineVPs() }

func wrapSystem(s repair.System) *system {
	return &system{s, s.Freeze, s.Thaw, s.SetWallClock, s.SetIdentity, s.AddEntropy, s.Rekey, s.OnlineVPs}
}
