package rig

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness/adapter"
)

// Console returns what the guest has written to its console.
func (vm *VM) Console() string {
	text, err := os.ReadFile(filepath.Join(vm.Dir, adapter.ConsoleFile))
	if !errors.Is(err, os.ErrNotExist) {
		vm.T.Try(err)
	}
	return string(text)
}

// DescribeConsole says how the console ends, for the reason of a failure.
func (vm *VM) DescribeConsole() string {
	console := strings.ReplaceAll(vm.Console(), probe.RunMark, "")
	// Our init's own complaint, or a panic's first line, says more than whatever follows it.
	cause := regexp.MustCompile(`(clonecheck[ -](guest|agent|probe):|Kernel panic).*`).FindString(console)
	if tail := cmp.Or(strings.TrimSpace(cause), console[max(0, len(console)-400):]); strings.TrimSpace(tail) != "" {
		return fmt.Sprintf("its console ends with %q", tail)
	}
	return "its console is empty"
}
