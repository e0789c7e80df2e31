package rig

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/internal/lazy"
)

// Console returns what the guest has written to its console.
func (vm *VM) Console() string {
	text, err := os.ReadFile(filepath.Join(vm.Dir, adapter.ConsoleFile))
	if !errors.Is(err, os.ErrNotExist) {
		vm.T.Try(err)
	}
	return string(text)
}

// consoleTrouble matches a complaint of our own programs, or the first line of a crash.
var consoleTrouble = lazy.Regexp(`(clonecheck[ -](guest|agent|probe):|Kernel panic|BUG: |Oops: ).*`)

// DescribeConsole says how the console ends, for the reason of a failure.
func (vm *VM) DescribeConsole() string {
	raw := vm.Console()
	console := strings.TrimSpace(strings.ReplaceAll(raw, probe.RunMark, ""))
	trouble := strings.TrimSpace(consoleTrouble().FindString(console))
	tail := console[max(0, len(console)-300):]
	switch {
	case raw == "":
		return "its console is empty"
	case console == "":
		return "its console has only the marks that show that it ran"
	case trouble == "":
		return fmt.Sprintf("its console ends with %q", tail)
	case strings.HasSuffix(console, trouble):
		return fmt.Sprintf("its console ends with %q", trouble)
	}
	return fmt.Sprintf("its console has %q, and ends with %q", trouble, tail)
}
