// Package mutants is deliberately broken VMMs and agents, with which `clonecheck selftest` shows what the
// suite can detect. Each is a wrapper around the real thing that hides its fault, as a real bug would.
package mutants

import (
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/guestagent"
	"github.com/clonecheck/clonecheck/guestagent/repair"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/harness/target/intree"
)

// Kind says what the self-test expects of a Mutant.
type Kind string

// The kinds.
const (
	// Fault is a broken VMM or agent. A check of one of its requirements must catch it.
	Fault Kind = ""
	// Lie is an adapter that hides a fault or fakes a control. It must be caught as a Fault is.
	Lie Kind = "lie"
	// UnseenLie is a lie that no outside check can see. Its cases must pass, with the basis "reported".
	UnseenLie Kind = "unseen-lie"
	// Conforming keeps the contract in another way than the in-tree VMM. Its cases must pass.
	Conforming Kind = "conforming"
)

// Mutant is a changed VMM, agent or adapter.
type Mutant struct {
	ID    string
	Title string
	Kind  Kind
	// Requirements lists what the change is about. Only a failed check of one of them catches a fault.
	Requirements []string
	// Also lists other requirements that the fault truly breaks. They may fail, but that is no catch. A failed
	// check of any requirement in neither list is a false accusation, and fails the self-test.
	Also []string
	// Aim lists the cases of Requirements that always run. Between them the faults aim at every case.
	Aim []string
	// On names the target that is changed, if it is not the in-tree VMM.
	On string
	// Outside has the observer supply the test controls, in place of the adapter.
	Outside bool
	// Tamper is the change, if the observer makes it.
	Tamper observer.Tamper
	// HostFlags, if set, lists CPU flags as in /proc/cpuinfo. On a host with none of them the change has no effect.
	HostFlags []string

	// These make the change. Most mutants set one of them.
	vm      func(*machine)
	target  func(*target)
	agent   func(*system)
	network func(*network)
	// cloneArgs edits the command line of each clone of the VMM that On names.
	cloneArgs func([]string) []string
	// ownTemplates is set if the change reaches the boot, the capture or the snapshot's files.
	ownTemplates bool
}

// All returns every mutant, grouped like the cases.
func All() []Mutant {
	all := slices.Concat(generationMutants, vmclockMutants, vpMutants, cpuMutants, clockMutants, timerMutants, lifecycleMutants, memoryMutants,
		deviceMutants, livenessMutants, snapshotMutants, storageMutants, diskMutants, nicMutants, networkMutants, pagingMutants, diffMutants,
		buildMutants, timeAndLifecycleVariants, entropyMutants, repairMutants, lyingAdapters, qemuMutants)
	return slices.Concat(all, fromOutside(all))
}

// Bystanders lists cheap cases in groups that share a template. The self-test runs each mutant against one that
// checks other requirements, which the mutant must not fail. A mutant with templates of its own gets one of the
// last group, whose template the cases of agents boot anyway.
var Bystanders = [][]string{
	{"gen/same-after-pause", "vp/no-target", "vp/over-host-limit"},
	{"rep/cancel-wins", "ent/cached-generator"},
}

// Find returns the mutant with an ID.
func Find(id string) (Mutant, error) {
	all := All()
	index := slices.IndexFunc(all, func(m Mutant) bool { return m.ID == id })
	if index < 0 {
		return Mutant{}, fmt.Errorf("there is no mutant %q", id)
	}
	return all[index], nil
}

// NeedsOwnTemplates says whether the fault is in the snapshots that cases share, and not only in their clones.
func (m Mutant) NeedsOwnTemplates() bool { return m.ownTemplates || m.agent != nil || m.network != nil }

// Agent returns the options of the mutant's agent.
func (m Mutant) Agent() guestagent.Options {
	if m.network != nil {
		return guestagent.Options{WrapNetwork: func(inner repair.Network) repair.Network {
			wrapped := &network{Network: inner}
			m.network(wrapped)
			return wrapped
		}}
	}
	if m.agent == nil {
		return guestagent.Options{}
	}
	return guestagent.Options{Wrap: func(inner repair.System) repair.System {
		wrapped := wrapSystem(inner)
		m.agent(wrapped)
		return wrapped
	}}
}

// Customize is for intree.Config.
func (m Mutant) Customize(parts *intree.Parts) {
	if m.vm != nil {
		m.vm(wrap(parts))
	}
}

// CloneArgs returns the arguments with which another VMM is to start a clone.
func (m Mutant) CloneArgs(args []string) []string {
	if m.cloneArgs == nil {
		return args
	}
	return m.cloneArgs(args)
}

// Wrap returns the target with the mutant's fault, if it has one at that level.
func (m Mutant) Wrap(inner adapter.Target) adapter.Target {
	if m.target == nil {
		return inner
	}
	wrapped := wrapTarget(inner)
	m.target(wrapped)
	return wrapped
}

func of(ids ...string) []string { return ids }
