package observer

import (
	"fmt"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/internal/seccomp"
)

// filterFiles is the first argument of a stage between the observer and the adapter. The tracer's own thread has the
// filter of KVM's calls, but cannot have that of file calls, which it makes itself.
const filterFiles = "filter-files"

// withFileFilter returns a command that runs the given one under the filter. Args are those of Serve.
func withFileFilter(args, command []string) []string {
	return slices.Concat([]string{"/proc/self/exe"}, os.Args[1:len(os.Args)-len(args)], []string{filterFiles}, command)
}

// execFiltered returns only if it fails.
func execFiltered(command []string) error {
	var rules []seccomp.Rule
	for number, call := range fileCalls {
		rule := seccomp.Rule{Number: number, NativeOnly: true, Action: unix.SECCOMP_RET_TRACE}
		if call.action == Map {
			const flags = 3
			rule.Tests = []seccomp.Test{{Argument: flags, Mask: unix.MAP_ANONYMOUS}}
		}
		rules = append(rules, rule)
	}
	// execve(2) keeps the filters of the thread that calls it.
	runtime.LockOSThread()
	if _, err := seccomp.Install(rules, 0); err != nil {
		return err
	}
	return fmt.Errorf("starting %s: %w", command[0], unix.Exec(command[0], command, os.Environ()))
}
