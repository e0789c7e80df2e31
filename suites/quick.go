package suites

import (
	_ "embed"
	"encoding/json"
	"sync"
	"time"

	"github.com/clonecheck/clonecheck/internal/lazy"
)

// quick lists the cases of `run --quick`: those that catch the most mutants of core requirements for their time. A test
// demands every core requirement, and the self-test four in five of their mutants.
var quick = []string{
	"gen/fresh-id", "gen/id-from-source", "gen/bad-source", "gen/guest-learns", "gen/kernel-random", "gen/in-place-first", "gen/same-after-pause",
	"vp/no-target", "vp/spare-capacity", "vp/each-target", "vp/bad-target", "vp/guest-cannot-online", "vp/over-host-limit",
	"vp/bad-saved-state", "vp/gap-not-captured",
	"cpu/busy-registers", "cpu/halted-and-offline", "cpu/system-state", "cpu/avx-512", "cpu/each-mismatch", "cpu/lesser-host", "cpu/foreign-state",
	"clk/restore-step", "clk/pause-step", "clk/never-backwards", "clk/negative-pause", "clk/across-vps", "clk/synchronized", "clk/set-fails",
	"clk/read-back", "clk/wall-clock",
	"life/resume-faults", "life/resume-cancelled", "life/undo-fails", "life/capture-undo-fails", "life/device-state", "life/snapshot-in-use", "life/after-pause",
	"life/after-restore", "life/port-reuse", "life/early-connection",
	"ent/seed-reaches-kernel", "ent/fresh-seed", "ent/undeclared-required", "ent/undeclared-optional", "ent/source-fails",
	"ent/seed-independent", "ent/seed-secret", "ent/cached-generator",
	"rep/step-order", "rep/held-until-commit", "rep/identity", "rep/silent-guest", "rep/cancel-each-phase", "rep/cancel-wins",
	"rep/missing-capability", "rep/bad-acknowledgement", "rep/nothing-left",
}

// waiting lists the cases that leave the lab idle for two seconds or more, and for over a third of their time. clk/stable does too, but its bound is below a time slice.
var waiting = []string{
	"clk/timers", "clk/timers-due", "clk/timer-in-capture", "clk/long-pause", "clk/source-wall-clock",
	"life/resume-faults", "life/capture-faults", "disk/requests-queued", "ent/source-fails", "rep/held-until-commit", "rep/silent-guest",
}

// filling matches cases that time nothing, and that share few templates with the others.
var filling = lazy.Regexp(`^(gen/|vp/|net/|life/(private|high)-memory$|disk/(direct-io|cached-io|private)$)`)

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
