package rig

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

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

func (vm *VM) consoleTail() string {
	console := strings.ReplaceAll(vm.Console(), probe.RunMark, "")
	// Our init's own complaint, or a panic's first line, says more than whatever follows it.
	if cause := regexp.MustCompile(`(clonecheck[ -](guest|agent|probe):|Kernel panic).*`).FindString(console); cause != "" {
		return strings.TrimSpace(cause)
	}
	return console[max(0, len(console)-400):]
}

// describeConsole says how the console ends, for the reason of a failure.
func (vm *VM) describeConsole() string {
	if tail := vm.consoleTail(); strings.TrimSpace(tail) != "" {
		return fmt.Sprintf("its console ends with %q", tail)
	}
	return "its console is empty"
}

// AwaitConsole waits for the guest to write text.
func (vm *VM) AwaitConsole(text string) {
	if !Eventually(vm.T, vm.T.Patience(10*time.Second), func() bool { return strings.Contains(vm.Console(), text) }) {
		vm.Silentf("%s never wrote %q", vm.Name, text)
	}
}
