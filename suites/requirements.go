package suites

import (
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/reports"
)

// requirements is the contract. IDs are stable: reports and users' lists of known failures name them.
var requirements = []harness.Requirement{
	{
		ID: "GEN-1", Level: reports.Core, Title: "A new generation ID for every restore",
		Text: "Each restore gives the clone a new 128-bit generation ID, which the guest reads from a device. It is random, and no parent or sibling has the same one, at any depth. An ID source that returns zero or the parent's ID refuses the restore.",
		Harm: harness.Critical("A clone cannot tell that it is one, and goes on with the kernel random state of its siblings."),
	},
	{
		ID: "GEN-2", Level: reports.Core, Title: "The ID is in place first, and the guest learns of it",
		Text: "The new ID is there before any VP runs, and the guest learns that it changed. With the ACPI device, the guest's kernel logs exactly one reseed for a virtual machine fork per restore. Clones whose kernels go on drawing the same random bytes fail this, with or without a device.",
		Harm: harness.Critical("A clone's kernel does not reseed in time, and gives out the random numbers that its siblings do."),
	},
	{
		ID: "GEN-3", Level: reports.Core, Title: "The ID changes only on a restore",
		Text: "Pause and resume keep the ID, and so does a source that carries on after a snapshot.",
		Harm: harness.Minor("Software that watches the ID takes its VM for a clone, and throws away state that is still good."),
	},
	{
		ID: "GEN-4", Level: reports.Extended, Title: "User space can learn of a restore",
		Text: "User space can learn of a restore without privilege, from a VMClock device. Its generation counter and disruption marker differ from the parent's before any VP runs, and no reader sees a half-written page. A pause leaves the generation counter alone. Siblings may share the values.",
		Harm: harness.Minor("A program that watches VMClock misses a restore, or sees one that did not happen."),
	},
	{
		ID: "ENT-1", Level: reports.Core, Title: "A fresh seed reaches the guest's kernel",
		Text: "For each restore the host draws a seed of at least 32 bytes from its operating system. The guest gives exactly those bytes to its kernel, once, and forces a rekey before it is ready.",
		Harm: harness.Critical("A clone's kernel gets no secret of its own, so it may share its random state with its siblings."),
	},
	{
		ID: "ENT-2", Level: reports.Core, Title: "Entropy only for a guest that declared it",
		Text: "A seed is drawn and sent only for a guest that declared, before the boundary, that it can consume one. Any other guest is refused where entropy is required. Where it is optional, the restore goes on and its result says that entropy was left out.",
		Harm: harness.Major("The host takes a clone for reseeded when it is not, or cannot restore a guest that needs no seed."),
	},
	{
		ID: "ENT-3", Level: reports.Core, Title: "A failing entropy source refuses the restore",
		Text: "A host source that fails, returns too few bytes or blocks past the deadline refuses the restore. No weaker source stands in.",
		Harm: harness.Minor("If the host's generator fails, a clone starts with a weak seed or none."),
	},
	{
		ID: "ENT-4", Level: reports.Core, Title: "The seed is independent and secret",
		Text: "The seed is independent of the generation ID, and appears in no log, transcript, report or snapshot metadata.",
		Harm: harness.Major("Whoever can read the logs or the generation ID learns a clone's seed."),
	},
	{
		ID: "ENT-5", Level: reports.Core, Title: "Cached random state needs its own repair",
		Text: "Entropy does not repair what user space has cached. A generator seeded before the boundary repeats in every clone unless it is repaired. A workload that takes the seed left by its hook does so before its first draw.",
		Harm: harness.Major("A workload draws the same random numbers in every clone."),
	},
	{
		ID: "VP-1", Level: reports.Core, Title: "Every valid VP target works",
		Text: "For each target N from B to C that the VMM declares valid, exactly VPs 0..N-1 are online at readiness, each with its own APIC ID, and each runs work. Without a target, N is B.",
		Harm: harness.Major("A clone does not have the working VPs that the host asked for."),
	},
	{
		ID: "VP-2", Level: reports.Core, Title: "Invalid targets and topologies are refused",
		Text: "These are refused: N of zero, below B or above C; C above the host's limit; N other than B for a guest that did not declare that it can online VPs; and saved VP state that is missing, duplicated or at odds with the saved topology.",
		Harm: harness.Minor("After a wrong request, a clone starts with VPs that its kernel does not expect."),
	},
	{
		ID: "REP-1", Level: reports.Core, Title: "Repair runs in order, with the workload held",
		Text: "Repair confirms the generation, sets the wall clock, refreshes identity, consumes entropy, prepares VPs, runs hooks and acknowledges, in that order. From before the boundary until the host accepts the acknowledgement, the workload makes no progress and neither side reports readiness.",
		Harm: harness.Major("The workload runs with its source's identity, time or random state."),
	},
	{
		ID: "REP-2", Level: reports.Core, Title: "The identity is the clone's own",
		Text: "At readiness, the host name, machine ID and boot ID that the workload reads are the clone's own.",
		Harm: harness.Major("Clones pass for one machine in logs, leases and clusters."),
	},
	{
		ID: "REP-3", Level: reports.Core, Title: "A silent guest fails at the deadline",
		Text: "A guest that never answers, or stops half way, fails the restore at its deadline.",
		Harm: harness.Minor("If a guest hangs in its repair, the restore hangs too or hands out an unrepaired clone."),
	},
	{
		ID: "REP-4", Level: reports.Core, Title: "A restore can be cancelled",
		Text: "A cancel ends a restore within a bound, in any phase. One that comes before the acknowledgement is accepted wins: the workload never runs.",
		Harm: harness.Minor("A clone whose restore was cancelled lives on, and may run its workload."),
	},
	{
		ID: "REP-5", Level: reports.Core, Title: "A failed repair is never accepted",
		Text: "A failed step, or a required capability that the guest lacks, fails the restore with an error that names it. An acknowledgement that is malformed, or is for another transaction or generation, is never accepted. The workload stays held.",
		Harm: harness.Major("A clone whose repair failed runs its workload with its source's identity or random state."),
	},
	{
		ID: "REP-6", Level: reports.Core, Title: "Nothing is left behind",
		Text: "A failed, cancelled or finished clone leaves no process, thread, descriptor, mapping, socket or temporary file, and the next restore of the same snapshot works.",
		Harm: harness.Minor("Ended clones use up the host, until later ones cannot start."),
	},
	{
		ID: "CPU-1", Level: reports.Core, Title: "Architectural state survives",
		Text: "Every VP keeps its general, segment, control and debug registers, each enabled XSAVE component, XCR0, the defined MSRs (speculation controls included), its local APIC, its pending events and its activity state (running, halted or never started). CPUID reads the same before and after.",
		Harm: harness.Critical("Programs or the kernel go on with changed registers, and crash or compute wrong results."),
	},
	{
		ID: "CPU-2", Level: reports.Core, Title: "An incompatible host is refused",
		Text: "A host that cannot honour the saved CPU contract is refused: vendor, features, XSAVE layout, address widths, MSRs and TSC rate. An error that does not name the mismatch is a note.",
		Harm: harness.Major("A clone starts on a CPU that lacks what it was promised, and fails when it first uses that."),
	},
	{
		ID: "CPU-3", Level: reports.Core, Title: "Foreign backend state is refused",
		Text: "Portable state is kept apart from backend state. Another backend, an unknown version of backend state, and state that the backend does not support are refused.",
		Harm: harness.Minor("A snapshot from another backend or version starts with state that was misread."),
	},
	{
		ID: "CPU-4", Level: reports.Extended, Title: "A CPU profile restores on another model",
		Text: "A guest booted with a named CPU profile restores on another CPU model of the same vendor that meets the profile.",
		Harm: harness.Minor("A guest with a CPU profile cannot move to another host that meets the profile."),
	},
	{
		ID: "CLK-1", Level: reports.Core, Title: "Clocks step as the policy says",
		Text: "After a pause of known length, each guest clock has stepped as the declared policy says, under each clock source that the guest offers. A VMM declares one policy for a restore, and one for a plain pause. Host readings bracket the guest's, and the pause is long enough that the other policy would fail.",
		Harm: harness.Major("Time jumps or stands still, so timeouts and leases end early or late."),
	},
	{
		ID: "CLK-2", Level: reports.Core, Title: "No clock goes backwards",
		Text: "The raw TSC, CLOCK_MONOTONIC and CLOCK_BOOTTIME never go backwards across the boundary, judged from the first readings after it.",
		Harm: harness.Major("Time runs backwards or stalls, and timers wait until it has caught up."),
	},
	{
		ID: "CLK-3", Level: reports.Core, Title: "All VPs resume from one boundary",
		Text: "A reading on one VP is never behind an earlier reading on another, VPs onlined by the restore included. The report gives the smallest skew that the host could detect.",
		Harm: harness.Major("A thread that moves to another VP sees time run backwards."),
	},
	{
		ID: "CLK-4", Level: reports.Core, Title: "VP clocks are synchronized before any VP runs",
		Text: "VP clocks are synchronized before the first VP runs: on KVM the TSC offsets are equal, and on MSHV the frozen TSCs are. If a clock cannot be set, the restore is refused. A VMM that does not read them back gets a note.",
		Harm: harness.Minor("The VPs' counters differ, so a guest that compares them closely sees time run backwards."),
	},
	{
		ID: "CLK-5", Level: reports.Extended, Title: "Timers fire on time",
		Text: "A timer armed before the boundary fires on time after it, on every VP, idle ones included. The guest's kernel logs no stall, lockup or unstable clock.",
		Harm: harness.Major("Sleeping programs wake late or never, or the kernel reports a lockup."),
	},
	{
		ID: "CLK-6", Level: reports.Core, Title: "The wall clock is right at readiness",
		Text: "At readiness the guest's wall clock lies between two host readings, within a bound.",
		Harm: harness.Major("The workload starts with the wrong date, which breaks certificates, tokens and logs."),
	},
	{
		ID: "CLK-7", Level: reports.Extended, Title: "A source keeps the right wall clock",
		Text: "When the workload of a source carries on after a snapshot, its wall clock lies between two host readings, within the bound of CLK-6, however many snapshots were taken.",
		Harm: harness.Major("The source's date falls behind with each snapshot."),
	},
	{
		ID: "LIFE-1", Level: reports.Core, Title: "Backend failures surface, and all VPs start or none",
		Text: "A backend call that fails during a restore or a resume, and a device whose state cannot be loaded, surface as a lifecycle error that names the phase and the VP. Either all VPs start or none does, and a later failure stops them all.",
		Harm: harness.Minor("If a step of a restore fails, the clone hangs or runs with a part of its state missing."),
	},
	{
		ID: "LIFE-2", Level: reports.Core, Title: "A failed capture is undone",
		Text: "A prepare, quiesce or capture that fails or times out leaves no partial snapshot, and the source running with its workload thawed. The next capture is whole, and no capture harms an earlier snapshot or a running VM. If the undo fails too, the source is stopped and both errors are reported.",
		Harm: harness.Minor("If a step of a capture fails, the source stays frozen or a partial snapshot is left."),
	},
	{
		ID: "LIFE-3", Level: reports.Extended, Title: "Clones are private, and keep their state when cloned again",
		Text: "A write in one clone reaches no sibling, parent or snapshot. Memory and every other requirement hold for a snapshot of a clone.",
		Harm: harness.Critical("A clone loses its memory or state, or sees what another one wrote."),
	},
	{
		ID: "LIFE-4", Level: reports.Extended, Title: "Accesses in flight complete exactly once",
		Text: "A device access in flight at the boundary completes exactly once. Connections from before it end within a bound, and new ones work.",
		Harm: harness.Major("Device data is lost or repeated, or a connection hangs."),
	},
	{
		ID: "LIFE-5", Level: reports.Core, Title: "The guest runs and answers",
		Text: "After a pause and resume, after a snapshot that it survives, and after a restore, the guest has its memory, runs on every online VP, and every channel that it had works in both directions.",
		Harm: harness.Critical("The guest crashes, hangs or cannot be reached."),
	},
	{
		ID: "LIFE-6", Level: reports.Extended, Title: "Restores may overlap",
		Text: "Restores of one snapshot that overlap in time all succeed, each with its own generation and seed. The failure of one leaves the others alone.",
		Harm: harness.Major("Clones that start at the same time fail or disturb each other."),
	},
	{
		ID: "LIFE-7", Level: reports.Extended, Title: "A damaged snapshot is refused",
		Text: "A snapshot with a file missing or cut short is refused. So is one with changed bytes, if the VMM claims to verify them.",
		Harm: harness.Critical("A clone runs on memory or state that is silently wrong."),
	},
	{
		ID: harness.AcrossBuilds, Level: reports.Extended, Title: "Another build restores a snapshot whole, or refuses it",
		Text: "A snapshot from another build of the same VMM either restores and keeps every requirement, or is refused.",
		Harm: harness.Critical("After an upgrade of the VMM, the clones of older snapshots crash or lose data."),
	},
	{
		ID: "DISK-1", Level: reports.Extended, Title: "A clone's disk agrees with its memory",
		Text: "A clone's disk has every write that was acknowledged before the boundary, and none that the source made afterwards. A request in flight at a pause or a snapshot completes exactly once.",
		Harm: harness.Critical("The guest loses data, or waits for its disk for ever."),
	},
	{
		ID: "DISK-2", Level: reports.Extended, Title: "Each clone can have a disk of its own",
		Text: "Each clone can have a disk of its own, and a write to it reaches no sibling, source or snapshot.",
		Harm: harness.Critical("Guests read and overwrite each other's data."),
	},
	{
		ID: "NET-1", Level: reports.Extended, Title: "Each clone has a working link of its own",
		Text: "Each clone can be attached to a link of its own. Frames pass in both directions after a pause, a snapshot and a restore, whether the queues were idle or full. No frame reaches another clone's link.",
		Harm: harness.Major("The guest loses its network."),
	},
	{
		ID: "NET-2", Level: reports.Extended, Title: "The network identity is the clone's own",
		Text: "At readiness a clone has the MAC and IP addresses that the host gave it, has announced them, and has sent nothing from its source's. Given none, it has a MAC of its own, and a lease of its own if its source had one. Its TCP connections from before the boundary have ended, and it has forgotten its source's neighbours. A source that carries on keeps its addresses and connections.",
		Harm: harness.Major("Clones pass for their source on the network, and take each other's traffic."),
	},
	{
		ID: "DEV-1", Level: reports.Extended, Title: "A balloon and an entropy device keep working",
		Text: "A balloon and an entropy device work after a restore, also if they were busy at the boundary. Pages that come back from the balloon are usable.",
		Harm: harness.Major("The guest loses the use of the device."),
	},
	{
		ID: "MEM-1", Level: reports.Extended, Title: "Memory that is loaded on demand is the source's",
		Text: "With memory that is loaded on demand, a clone reads exactly its source's memory, and so does a clone of it that was captured before it had touched that memory. If the page server fails, the clone never runs on wrong pages, and can be destroyed within a bound.",
		Harm: harness.Critical("A clone loses pages of its memory, and crashes or computes with wrong data."),
	},
	{
		ID: "MEM-2", Level: reports.Extended, Title: "Diff snapshots lose no page",
		Text: "A chain of diff snapshots restores the memory that a full one would, pages written by devices included, also after a capture in the chain failed.",
		Harm: harness.Critical("A clone has stale pages in its memory, and crashes or computes with wrong data."),
	},
}
