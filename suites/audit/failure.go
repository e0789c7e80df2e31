package audit

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/clonecheck/clonecheck/internal/lazy"
)

// failure is what is known of a step that broke.
type failure struct {
	// doing names the step, and cause is what the audit itself has to say, if anything.
	doing, cause string
	// reason is the harness's account. Like the console, it may hold what a command in the guest wrote.
	reason, console string
	ownInit         bool
}

var (
	// guestEnd is what our init says before it powers off.
	guestEnd = lazy.Regexp(`clonecheck guest: ([^\r\n]*)`)
	initEnd  = lazy.Regexp(`Kernel panic - not syncing: Attempted to kill init! exitcode=0x([0-9a-f]{8})`)
	noMemory = lazy.Regexp(`(?m)^\[[ \d.]+\] (Out of memory: Killed process|Kernel panic - not syncing: System is deadlocked on memory)`)
	// diskFault is what Linux says when a read or a write of the root fails. A reading would then miss files.
	diskFault = lazy.Regexp(`\[[ \d.]+\] (EXT4-fs error \(device dm-|I/O error, dev (vd|loop)|device-mapper: snapshots: Invalidating)`)
	kernelLog = lazy.Regexp(`(?m)^\[ *\d+\.\d+\] .*\n?`)

	// repairStep is the one quotation that is the agent's own.
	repairStep = lazy.Regexp(`repair step "([a-z-]+)"`)
	// These find a cause in a reason, before its first quotation.
	hookFailure = lazy.Regexp(`(pre-snapshot|post-restore|post-resume) hook /`)
	knownCause  = lazy.Regexp(`the workload (exited( with status \d+)?|was killed by signal \d+ \([\w /-]+\)) before it was ready|` +
		`the workload sent no READY=1 to \$NOTIFY_SOCKET|the workload did not freeze|the disk (that holds \S+ )?is full: [a-zA-Z, ]+[a-z]`)
	tooSmall = lazy.Regexp(`^a guest of \d+ MiB is too small for its image`)
)

// explain returns a cause that holds nothing which a command in the guest wrote, and so may go into a result file.
// Said has the rest, for the terminal. A reason that is not recognised goes there whole.
func (f failure) explain() (cause string, said []string) {
	console, ended := f.end()
	reason := repairStep().ReplaceAllString(f.reason, "repair step $1")
	unquoted, _, _ := strings.Cut(reason, `"`)
	switch hook := hookFailure().FindStringIndex(unquoted); {
	case diskFault().MatchString(f.console):
		return f.doing + ": the guest's disk failed; check a copy of an ext4 image with e2fsck, and that TMPDIR has free space",
			[]string{fmt.Sprintf("Linux said %.200q", strings.TrimSpace(kernelLog().FindString(f.console[diskFault().FindStringIndex(f.console)[0]:])))}
	case ended != "":
		cause = ended
	case f.cause != "":
		cause = f.cause
	case hook != nil:
		// The cause stops before the clause that has a quotation.
		cause = unquoted[hook[0]:]
		if clause := max(strings.LastIndex(cause, "; "), strings.LastIndex(cause, ": ")); unquoted != reason {
			cause = cause[:max(clause, hook[1]-hook[0])]
			said = []string{strings.TrimLeft(reason[hook[0]+len(cause):], ";: ")}
		}
		return f.doing + ": " + cause, said
	case tooSmall().MatchString(unquoted):
		cause = tooSmall().FindString(unquoted) + "; give it more with --memory"
	default:
		if cause = knownCause().FindString(unquoted); cause == "" {
			return f.doing + " failed", []string{f.reason}
		}
	}
	if noMemory().MatchString(f.console) {
		cause += "; the guest ran out of memory, so give it more with --memory"
	}
	if words := lastWords(console); words != "" {
		said = []string{fmt.Sprintf("its last words were %q", words)}
	}
	return f.doing + ": " + cause, said
}

// end says why the guest stopped by itself, if it did, and returns the console up to there.
func (f failure) end() (console, why string) {
	if all := guestEnd().FindAllStringSubmatchIndex(f.console, -1); all != nil {
		last := all[len(all)-1]
		return f.console[:last[0]], fmt.Sprintf("%.500s", f.console[last[2]:last[3]])
	}
	found := initEnd().FindStringSubmatchIndex(f.console)
	if found == nil || !f.ownInit {
		return f.console, ""
	}
	// The code is a status of wait(2).
	status, _ := strconv.ParseUint(f.console[found[2]:found[3]], 16, 32) // The pattern has checked it.
	if signal := status & 0x7f; signal != 0 {
		return f.console[:found[0]], fmt.Sprintf("the image's init was killed by signal %d", signal)
	}
	return f.console[:found[0]], fmt.Sprintf("the image's init exited with status %d, and must keep running to be cloned", status>>8&0xff)
}

func lastWords(console string) string {
	const kept = 600
	// The line feed completes a line of the kernel's that was cut.
	words := strings.TrimSpace(kernelLog().ReplaceAllString(strings.ReplaceAll(console, "\r", "")+"\n", ""))
	if len(words) <= kept {
		return words
	}
	words = words[len(words)-kept:]
	_, whole, _ := strings.Cut(words, "\n")
	return cmp.Or(whole, words)
}
