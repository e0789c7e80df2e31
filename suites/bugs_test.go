package suites_test

// fieldBug is a restore bug that shipped in a public project, with the mutants that make the same kind of mistake.
// Only a reproduction shows that the suite catches the bug itself.
type fieldBug struct {
	link, mistake string
	mutants       []string
	// limit says what of the bug the lab cannot show.
	limit string
}

const (
	firecracker     = "firecracker-microvm/firecracker"
	cloudHypervisor = "cloud-hypervisor/cloud-hypervisor"
	crosvm          = "google/crosvm"
)

// reproduction is a public bug that was put back into the real VMM, by taking its fix out of a later commit.
// The VMM with the fix must pass the check that catches it.
type reproduction struct {
	link string
	// mistake may be left out if the bug is among fieldBugs.
	mistake string
	build   vmmBuild
	// caseID failed requirement in caught of runs.
	caseID, requirement string
	caught, runs        int
	// limit says why the lab cannot trigger a bug that was not caught in every run.
	limit string
}

type vmmBuild struct{ name, commit string }

var firecrackerBuild, cloudHypervisorBuild = vmmBuild{"Firecracker", "81b38b9da"}, vmmBuild{"Cloud Hypervisor", "ae44c2971"}

var reproductions = []reproduction{
	{link: firecracker + "/commit/87e0b4bef", build: firecrackerBuild, caseID: "net/own-link", requirement: "NET-1", caught: 5, runs: 5,
		mistake: "The receive buffers that the NIC had taken ahead of time were not saved"},
	{link: firecracker + "/commit/87369eee7", build: firecrackerBuild, caseID: "net/own-link", requirement: "NET-1", caught: 5, runs: 5,
		mistake: "A NIC on PCI could not be given another tap. It needs `--mode pci`"},
	{link: firecracker + "/pull/5582", build: firecrackerBuild, caseID: "disk/requests-in-service", requirement: "DISK-1", caught: 5, runs: 5,
		mistake: "Disk requests were drained after the interrupt state was saved. It needs `--mode async-io`"},
	{link: firecracker + "/commit/32f9d4d3c", build: firecrackerBuild, caseID: "disk/requests-queued", requirement: "DISK-1", caught: 5, runs: 5,
		mistake: "A restored disk waited for a kick that its source had taken"},
	{link: cloudHypervisor + "/commit/3e3008f36", build: cloudHypervisorBuild, caseID: "disk/requests-queued", requirement: "DISK-1", caught: 5, runs: 5,
		mistake: "A restored queue's worker waited for a kick that its source had taken"},
	{link: firecracker + "/pull/4618", build: firecrackerBuild, caseID: "clk/timer-in-capture", requirement: "CLK-5", caught: 5, runs: 5,
		mistake: "A TSC deadline that had passed was saved as zero. The observer plays the kind of host on which that happens"},
	{link: firecracker + "/issues/4099", build: firecrackerBuild, caseID: "clk/timers", requirement: "CLK-5", caught: 5, runs: 5},
	{link: firecracker + "/pull/5494", build: firecrackerBuild, caseID: "clk/long-pause", requirement: "CLK-5", caught: 5, runs: 5},
	{link: firecracker + "/commit/a1fd537f9", build: firecrackerBuild, caseID: "clk/restore-step", requirement: "CLK-1", caught: 5, runs: 5},
	{link: cloudHypervisor + "/commit/324c924ca", build: cloudHypervisorBuild, caseID: "clk/restore-step", requirement: "CLK-1", caught: 5, runs: 5,
		mistake: "kvm-clock was never restored"},
	{link: cloudHypervisor + "/pull/8383", build: cloudHypervisorBuild, caseID: "clk/synchronized", requirement: "CLK-4", caught: 5, runs: 5},
	{link: cloudHypervisor + "/pull/7932", build: cloudHypervisorBuild, caseID: "clk/synchronized", requirement: "CLK-4", caught: 5, runs: 5},
	{link: firecracker + "/issues/4545", build: firecrackerBuild, caseID: "mem/diff-after-failure", requirement: "MEM-2", caught: 5, runs: 5,
		mistake: "A diff that could not be written lost KVM's dirty log"},
	{link: firecracker + "/commit/26d160bc9", build: firecrackerBuild, caseID: "mem/diff-chain", requirement: "MEM-2", caught: 5, runs: 5,
		mistake: "Without this commit's precaution, the pages of virtio queues are not marked dirty after a snapshot"},
	{link: firecracker + "/issues/5969", build: firecrackerBuild, caseID: "life/queued-packet", requirement: "LIFE-4", caught: 5, runs: 5},
	{link: firecracker + "/pull/5764", build: firecrackerBuild, caseID: "life/busy-uart", requirement: "LIFE-5", caught: 5, runs: 5},
	{link: firecracker + "/pull/5688", build: firecrackerBuild, caseID: "life/port-reuse", requirement: "LIFE-5", caught: 5, runs: 5},
	{link: firecracker + "/pull/5882", build: firecrackerBuild, caseID: "life/early-connection", requirement: "LIFE-5", caught: 5, runs: 5},
	{link: firecracker + "/commit/a34d51c93", build: firecrackerBuild, caseID: "life/after-pause", requirement: "LIFE-5", caught: 5, runs: 5},
	{link: cloudHypervisor + "/issues/7759", build: cloudHypervisorBuild, caseID: "life/connections", requirement: "LIFE-4", caught: 5, runs: 5},
	{link: cloudHypervisor + "/commit/507912385", build: cloudHypervisorBuild, caseID: "life/access-once", requirement: "LIFE-4", caught: 5, runs: 5},
	{link: firecracker + "/pull/4796", build: firecrackerBuild, caseID: "life/after-restore", requirement: "LIFE-5", caught: 5, runs: 5,
		mistake: "A clone got no interrupt for vsock's transport reset. The signal at the capture is taken out too, since today's snapshots keep it"},
	{link: cloudHypervisor + "/commit/bdbea19e2", build: cloudHypervisorBuild, caseID: "life/read-faults", requirement: "LIFE-1", caught: 5, runs: 5,
		mistake: "A short read of the memory file was taken for a whole one"},
	{link: firecracker + "/pull/5738", build: firecrackerBuild, caseID: "cpu/system-state", requirement: "CPU-1", caught: 5, runs: 5,
		mistake: "The MSRs of asynchronous page faults were not saved. This is the mistake as the changelog describes it: the old list lacked only MSRs that always read zero"},
	{link: firecracker + "/commit/889b06807", build: firecrackerBuild, caseID: "cpu/system-state", requirement: "CPU-1", caught: 5, runs: 5,
		mistake: "Four MSRs, ASYNC_PF_INT among them, were not saved"},
	{link: cloudHypervisor + "/commit/e2b5c78dc", build: cloudHypervisorBuild, caseID: "cpu/pending-nmi", requirement: "CPU-1", caught: 5, runs: 5,
		mistake: "A VP's pending events were not restored"},
	{link: firecracker + "/pull/4301", build: firecrackerBuild, caseID: "life/snapshot-replaced", requirement: "LIFE-2", caught: 5, runs: 5,
		mistake: "A capture truncated the memory file that backed its source"},
	{link: firecracker + "/commit/cd47c0e94", build: firecrackerBuild, caseID: "life/snapshot-replaced", requirement: "LIFE-2", caught: 5, runs: 5,
		mistake: "A state file that was overwritten was not truncated"},
	{link: firecracker + "/commit/a174b0311", build: firecrackerBuild, caseID: "life/damaged-snapshot", requirement: "LIFE-7", caught: 5, runs: 5,
		mistake: "A memory file that was cut short was mapped all the same"},
}

var fieldBugs = []fieldBug{
	{firecracker + "/pull/5972", "IA32_XSS was not among the saved MSRs", []string{"msr-dropped"},
		"The lab's CPU has no IA32_XSS, so the mutant drops another MSR. The sweep reads XSS where it exists."},
	{firecracker + "/commit/c58293de8", "A list of paravirtual MSRs fell behind KVM", []string{"paravirtual-msr-dropped"}, ""},
	{cloudHypervisor + "/commit/4b4954ff8", "A 4 KiB XSAVE buffer had no room for AMX", []string{"amx-dropped", "xsave-truncated"},
		"The lab has no AMX, so only the second mutant runs there."},
	{firecracker + "/commit/822009ce3", "Vector registers lost their upper 64 bits", []string{"sse-upper-halves-dropped"}, ""},
	{"hyperlight-dev/hyperlight/commit/90114206", "XCR0 was not written on restore", []string{"xcr0-dropped"},
		"That bug needs a restore in place, which the contract does not have. A wrong XCR0 in a clone is caught."},
	{firecracker + "/issues/4099", "The TSC deadline was written before the TSC", []string{"timer-before-tsc"}, ""},
	{"kata-containers/kata-containers/pull/13798", "KVM dropped a deadline that came before the APIC", []string{"timers-lost"}, ""},
	{firecracker + "/commit/a1fd537f9", "Monotonic time jumped by the snapshot's age", []string{"wrong-pause-policy"}, ""},
	{crosvm + "/commit/e56e7c40e", "kvm-clock was never restored", []string{"reference-clock-reset"}, ""},
	{cloudHypervisor + "/pull/7932", "VPs ran before the clock was set", []string{"run-before-clocks"}, ""},
	{"microsoft/openvmm/pull/4066", "Hyper-V's reference time was not restored", []string{"reference-clock-reset"},
		"The in-tree VMM offers no Hyper-V clock on KVM. The same case runs under each clock source that a guest has."},
	{"microsoft/openvmm/pull/4477", "MSHV's reference time was set without a freeze", []string{"no-read-back"},
		"It needs MSHV. The backend's model of the driver refuses that order, and the mutant skips another step of it."},
	{"deeplethe/forkd/issues/288", "The wall clock stayed behind under the TSC", []string{"wall-clock-not-set", "tsc-not-advanced"}, ""},
	{cloudHypervisor + "/pull/8383", "Each VP's TSC was written at another moment", []string{"tsc-offsets-differ", "one-tsc-skewed"}, ""},
	{crosvm + "/commit/faea671ab", "The VPs' activity state was not saved", []string{"activity-dropped", "halt-dropped"}, ""},
	{"microsoft/openvmm/pull/4014", "A pending NMI and the interrupt shadow were not saved", []string{"pending-nmi-dropped", "nmi-mask-dropped"},
		"A guest cannot hold an interrupt shadow until the boundary, so only the NMI is checked."},
	{firecracker + "/commit/7b56cb27b", "Stock kernels did not bind to the generation ID device", []string{"id-device-unbound"}, ""},
	{"agent-substrate/substrate/pull/1524", "Clones shared the kernel's generator for a while", []string{"id-not-published", "id-without-notice"}, ""},
	{"tinylabscom/mvm/issues/3378", "A reseed that failed was reported as done", []string{"repair-error-swallowed", "seed-without-rekey"}, ""},
	{"mitos-run/mitos/pull/882", "A user-space generator was seeded before the snapshot", []string{"workload-not-reseeded"}, ""},
	{"kernel/hypeman/issues/423", "A clone kept its parent's identity", []string{"boot-id-kept", "one-hostname"}, ""},
	{firecracker + "/commit/602a2108e", "MSRs that the host refused went unnoticed", []string{"refused-msr-ignored"}, ""},
	{cloudHypervisor + "/commit/f2d5f8229", "The compatibility check skipped some leaves", []string{"leaf-7-edx-unchecked"}, ""},
	{cloudHypervisor + "/commit/507912385", "State was saved in the middle of an I/O exit", []string{"access-repeated"}, ""},
	{firecracker + "/issues/5969", "A vsock queue lost its kick", []string{"queue-kick-lost"}, ""},
	{firecracker + "/pull/5764", "The UART's state was not saved, so its driver waited for ever", []string{"uart-not-saved", "unread-input-lost"}, ""},
	{firecracker + "/pull/5688", "A clone reused the host's vsock ports", []string{"vsock-port-reuse"}, ""},
	{firecracker + "/pull/5882", "vsock delivered packets before the guest had taken the transport reset", []string{"delivery-before-reset"}, ""},
	{cloudHypervisor + "/issues/7759", "The guest was not told that its connections had ended", []string{"no-transport-reset"}, ""},
	{firecracker + "/issues/1942", "A restored VM saved a wrong CPUID, and its clones lost their timers", []string{"second-cpuid-wrong", "second-timers-lost"}, ""},
	{firecracker + "/pull/5696", "Memory above the hole was at a wrong file offset", []string{"high-memory-misplaced"}, ""},
	{crosvm + "/commit/7005f04e3", "A VP's restore error was lost, and the restore hung", []string{"load-error-swallowed"}, ""},
	{cloudHypervisor + "/commit/1363891df", "Teardown after an error waited for parked threads", []string{"leaked-thread", "cancel-slow-in-phase"}, ""},
	{"rust-vmm/mshv/commit/1a9ce3c", "State with an interrupt in delivery was refused", []string{"delivery-refused"},
		"Only the adapter can tell that a pause caught that state, so the case needs `show-events`."},
	{firecracker + "/pull/4618", "A TSC deadline that had passed was saved as zero", []string{"deadline-read-after-apic", "due-timer-not-saved", "due-timer-not-read"},
		"The lab's KVM never delivers the timer of a stopped VP, so the observer plays a host that does."},
	{firecracker + "/pull/4552", "A snapshot early in the guest's boot did not work", []string{"early-snapshot-refused"}, ""},
	{firecracker + "/pull/5494", "The guest was not told of a pause, and logged a soft lockup", []string{"pause-not-announced"}, ""},
	{"cocoonstack/cocoon/issues/141", "A restore locked its snapshot against the others", []string{"snapshot-locked"}, ""},
	{firecracker + "/commit/a174b0311", "The size of the memory file was not checked", []string{"memory-size-unchecked"}, ""},
	{cloudHypervisor + "/issues/8525", "A clone's snapshot lacked the pages that it had never touched", []string{"untouched-pages-omitted", "lazy-clone-saved-empty"}, ""},
	{firecracker + "/commit/a34d51c93", "After a plain resume, vsock waited for a reset", []string{"deaf-after-pause"}, ""},
	{"diggerhq/opencomputer/pull/530", "A source's wall clock lost the time of each snapshot", []string{"source-wall-clock-behind"}, ""},
	{"vm0-ai/vm0/issues/5961", "A helper in a process group of its own outlived its VM", []string{"helper-leaves-group", "helper-leaves-session"}, ""},
	{"kernel/hypeman/pull/399", "A failed restore left a process and a socket", []string{"stale-socket", "unreaped-process"}, ""},
}
