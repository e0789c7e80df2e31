package mutants

import "github.com/clonecheck/clonecheck/harness/observer"

// ARM64Bystanders is Bystanders for ARM64.
var ARM64Bystanders = [][]string{{"vp/no-target"}}

// ARM64 has the mutants of arm64, where there is no in-tree VMM. The observer makes them of any VMM, or of the one in On.
var ARM64 = []Mutant{
	{
		// See https://github.com/firecracker-microvm/firecracker/commit/822009ce3.
		ID: "vectors-halved", Title: "The vector registers lose their upper 64 bits", Tamper: observer.HalveVectors,
		Requirements: of("CPU-1"), Aim: of("cpu/busy-registers", "cpu/halted-and-offline", "cpu/second-generation"),
	},
	{
		ID: "sve-narrowed", Title: "The SVE registers keep only their first 128 bits", Tamper: observer.NarrowSVE, On: QEMU, HostFlags: of("sve"),
		Requirements: of("CPU-1"), Aim: of("cpu/busy-registers"),
	},
	{
		ID: "pauth-key-lost", Title: "A pointer-authentication key is not restored", Tamper: observer.ZeroGenericKey, On: QEMU, HostFlags: of("pacg"),
		Requirements: of("CPU-1"), Aim: of("cpu/busy-registers"),
	},
	{
		ID: "breakpoints-lost", Title: "Breakpoints and watchpoints are not restored", Tamper: observer.ZeroDebug,
		Requirements: of("CPU-1"), Aim: of("cpu/system-state"),
	},
	{
		// See https://github.com/cloud-hypervisor/cloud-hypervisor/commit/18366e1b7.
		ID: "gic-of-vp-0", Title: "Every VP gets the GIC state of VP 0", Tamper: observer.CopyFirstGIC,
		Requirements: of("CPU-1"), Aim: of("cpu/system-state"),
	},
	{
		ID: "power-state-lost", Title: "A VP that was off is restored as running", Tamper: observer.PowerOn,
		Requirements: of("CPU-1"), Also: of("LIFE-5", "VP-1"), Aim: of("cpu/halted-and-offline"),
	},
	{
		ID: "id-error-ignored", Title: "A restore goes on although KVM refuses an ID register", Tamper: observer.IgnoreIDError,
		Requirements: of("CPU-2"), Aim: of("cpu/lesser-host"),
	},
	{
		ID: "counter-error-ignored", Title: "A restore goes on although KVM fails to set the counter", Tamper: observer.IgnoreCounterError,
		Requirements: of("CLK-4"), Aim: of("clk/set-fails"),
	},
	{
		ID: "counter-rewound", Title: "A clone's counter is behind its snapshot's", Tamper: observer.RewindCounter,
		Requirements: of("CLK-1", "CLK-2"), Also: of("CLK-5", "LIFE-5"), Aim: of("clk/restore-step", "clk/never-backwards"),
	},
	{
		// See https://github.com/cloud-hypervisor/cloud-hypervisor/commit/25271c9d0.
		ID: "counter-not-advanced", Title: "The counter misses the time from the snapshot to the restore", Tamper: observer.KeepFirstCounter, On: "cloud-hypervisor",
		Requirements: of("CLK-1"), Aim: of("clk/restore-step"),
	},
	{
		ID: "timers-disabled", Title: "Each VP's timer is restored as disabled", Tamper: observer.DisableTimers,
		Requirements: of("CLK-5"), Also: of("LIFE-5"), Aim: of("clk/timers"),
	},
}
