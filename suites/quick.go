package suites

import (
	_ "embed"
	"encoding/json"
	"sync"
	"time"
)

// quick lists the cases of `run --quick`: those that catch the most mutants of core requirements for their time. A test
// demands every core requirement, and four in five of their mutants.
var quick = []string{
	"gen/fresh-id", "gen/id-from-source", "gen/bad-source", "gen/guest-learns", "gen/kernel-random", "gen/in-place-first",
	"gen/same-after-pause", "gen/same-in-source",
	"vp/no-target", "vp/spare-capacity", "vp/each-target", "vp/bad-target", "vp/guest-cannot-online", "vp/over-host-limit",
	"vp/bad-saved-state", "vp/gap-not-captured",
	"cpu/busy-registers", "cpu/halted-and-offline", "cpu/system-state", "cpu/ring-0-state", "cpu/pending-nmi",
	"cpu/interrupt-in-flight", "cpu/second-generation", "cpu/avx-512", "cpu/each-mismatch", "cpu/lesser-host", "cpu/foreign-state",
	"clk/restore-step", "clk/pause-step", "clk/never-backwards", "clk/negative-pause", "clk/across-vps", "clk/synchronized",
	"clk/read-back", "clk/wall-clock",
	"life/resume-faults", "life/resume-cancelled", "life/undo-fails", "life/bad-destination", "life/after-pause",
	"life/after-snapshot", "life/after-restore",
	"ent/seed-reaches-kernel", "ent/fresh-seed", "ent/undeclared-required", "ent/undeclared-optional", "ent/source-fails",
	"ent/seed-independent", "ent/seed-secret", "ent/cached-generator",
	"rep/step-order", "rep/held-until-commit", "rep/identity", "rep/silent-guest", "rep/cancel-each-phase", "rep/cancel-wins",
	"rep/missing-capability", "rep/bad-acknowledgement", "rep/nothing-left",
}

// usualMS has each case's milliseconds in a whole run of the in-tree VMM, in the lab on idle cores:
//
//	jq '[.cases[] | select(.outcome == "pass") | {(.id): .duration_ms}] | add' out/kvm/report.json >suites/usual-ms.json
//
//go:embed usual-ms.json
var usualMS []byte

// UsualTimes returns the time of each case that was measured.
var UsualTimes = sync.OnceValue(func() map[string]time.Duration {
	var measured map[string]int64
	_ = json.Unmarshal(usualMS, &measured) // A test reads it.
	times := map[string]time.Duration{}
	for id, ms := range measured {
		times[id] = time.Duration(ms) * time.Millisecond
	}
	return times
})
