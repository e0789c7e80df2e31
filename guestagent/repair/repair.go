// Package repair turns a copy of a guest into a guest of its own: the steps, in the contract's order,
// and the system calls beneath them.
package repair

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// System is everything that the agent does to its machine.
type System interface {
	// Capabilities lists the steps that this machine can do.
	Capabilities() []protocol.Step

	// AwaitGenerator returns once the kernel's generator is initialised. Until then it ignores a reseed. It fails
	// if Rekey would not renew what processes draw.
	AwaitGenerator(ctx context.Context) error
	// Freeze returns once the workload makes no progress. It fails if there is no workload to hold.
	Freeze(ctx context.Context) error
	Thaw() error

	// Generation reads the ID from its device.
	Generation() (protocol.Generation, error)
	// MarkBoundary makes Origin and AwaitForkReseed forget the restores so far.
	MarkBoundary() error
	// Origin stands in for Generation in a guest that does not declare that step.
	Origin(ctx context.Context) (Origin, error)
	// AwaitForkReseed returns once the kernel has reseeded for a new ID, or at once if it watches none.
	AwaitForkReseed(ctx context.Context) error

	SetWallClock(now time.Time) error
	SetIdentity(identity protocol.Identity) error
	// AddEntropy mixes a seed into the kernel's pool. Its output does not change until Rekey.
	AddEntropy(seed []byte) error
	Rekey() error
	// OnlineVPs lists the online VPs in ascending order.
	OnlineVPs() ([]int, error)
	StartVP(index int) error
}

// Run carries out a repair request on a guest that declared itself as guest, stops at the first step that
// fails, and returns the acknowledgement. The request's NICs have their names. Network is nil unless the guest declared that step.
func Run(ctx context.Context, system System, network Network, hooks []Hook, guest *protocol.Declaration, request protocol.Message) protocol.Message {
	ctx, notes := withNotes(ctx)
	r := &run{ctx: ctx, system: system, network: network, hooks: hooks, guest: guest, request: request, received: time.Now()}
	actions := map[protocol.Step]func() error{
		protocol.StepGeneration: r.confirmGeneration,
		protocol.StepWallClock:  r.setWallClock,
		protocol.StepIdentity:   r.refreshIdentity,
		protocol.StepEntropy:    func() error { return Reseed(system, request.Seed) },
		protocol.StepVPs:        r.prepareVPs,
		protocol.StepNetwork:    r.renewNetwork,
		protocol.StepHooks:      r.runHooks,
	}
	ack := protocol.Message{Type: protocol.Repaired, Transaction: request.Transaction}
	for _, step := range protocol.Steps() {
		started := time.Now()
		result := protocol.StepResult{Step: step, Status: protocol.Done}
		var err error
		switch {
		case !guest.Can(step) && step == protocol.StepNetwork:
			continue
		case !guest.Can(step):
			result.Status, err = protocol.Unsupported, r.checkNotAsked(step)
		case step == protocol.StepEntropy && len(request.Seed) == 0:
			result.Status = protocol.Skipped
		default:
			err = actions[step]()
		}
		if err != nil {
			result.Status, result.Error = protocol.Failed, fmt.Sprintf("%.1000s", err.Error())
		}
		result.Microseconds = time.Since(started).Microseconds()
		ack.Steps = append(ack.Steps, result)
		if err != nil {
			break
		}
	}
	ack.Generation, ack.NICs = r.generation, r.nics
	notes.addTo(&ack)
	return ack
}

type run struct {
	ctx        context.Context
	system     System
	network    Network
	hooks      []Hook
	guest      *protocol.Declaration
	request    protocol.Message
	received   time.Time
	generation protocol.Generation
	identity   protocol.Identity
	nics       []protocol.NIC
}

// checkNotAsked fails a step that the host counts on although the guest never declared it.
func (r *run) checkNotAsked(step protocol.Step) error {
	if step == protocol.StepVPs && r.request.VPs != 0 && r.request.VPs != r.guest.OnlineVPs {
		return fmt.Errorf("asked for %d VPs, but this guest cannot online any", r.request.VPs)
	}
	return nil
}

func (r *run) confirmGeneration() (err error) {
	if r.generation, err = r.system.Generation(); err != nil {
		return err
	}
	if r.generation == r.guest.Generation || r.generation.IsZero() {
		return fmt.Errorf("the device shows %s, which is not a new ID", r.generation)
	}
	if !r.request.Generation.IsZero() && r.generation != r.request.Generation {
		return fmt.Errorf("the device shows %s, but the host named %s", r.generation, r.request.Generation)
	}
	return r.system.AwaitForkReseed(r.ctx)
}

func (r *run) setWallClock() error {
	if r.request.WallClockNS <= 0 {
		return errors.New("the host sent no time")
	}
	// The host's reading has aged while the generation was confirmed.
	return r.system.SetWallClock(time.Unix(0, r.request.WallClockNS).Add(time.Since(r.received)))
}

func (r *run) refreshIdentity() error {
	r.identity = r.request.Identity
	if !r.generation.IsZero() {
		r.identity = r.identity.Complete(r.generation)
	}
	if err := r.identity.Validate(); err != nil {
		return err
	}
	return r.system.SetIdentity(r.identity)
}

// Reseed hands a seed to the kernel, and forces a rekey.
func Reseed(system System, seed []byte) error {
	// A later snapshot of this guest should not hold the seed.
	defer clear(seed)
	if len(seed) < protocol.MinSeedBytes {
		return fmt.Errorf("a seed of %d bytes is shorter than %d", len(seed), protocol.MinSeedBytes)
	}
	if err := system.AddEntropy(seed); err != nil {
		return err
	}
	return system.Rekey()
}

func (r *run) prepareVPs() error {
	target := r.request.VPs
	if target == 0 || target == r.guest.OnlineVPs {
		return nil
	}
	for index := r.guest.OnlineVPs; index < target; index++ {
		if err := r.system.StartVP(index); err != nil {
			return fmt.Errorf("starting VP %d: %w", index, err)
		}
	}
	online, err := CountOnline(r.system)
	if err == nil && online != target {
		err = fmt.Errorf("%d VPs are online, not %d", online, target)
	}
	return err
}

func (r *run) renewNetwork() error {
	nics, err := r.network.Repair(r.ctx, r.request.NICs)
	if err != nil {
		return err
	}
	r.nics = protocol.ClipNICs(nics, r.request.NICs)
	return protocol.CheckNICs(r.request.NICs, r.nics)
}

func (r *run) runHooks() error {
	return RunHooks(r.ctx, r.hooks, Event{Kind: PostRestore, Generation: r.generation, Identity: r.identity, NICs: r.nics, Data: r.request.Data})
}

// CountOnline returns N if exactly VPs 0..N-1 are online, and an error for any other set.
func CountOnline(system System) (int, error) {
	online, err := system.OnlineVPs()
	if err != nil {
		return 0, err
	}
	if len(online) == 0 || online[len(online)-1] != len(online)-1 {
		return 0, fmt.Errorf("the online VPs are %v; they must be 0 to N-1 without a gap", online)
	}
	return len(online), nil
}
