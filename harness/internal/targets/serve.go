package targets

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
	"github.com/clonecheck/clonecheck/harness/internal/targets/pageserver"
	"github.com/clonecheck/clonecheck/harness/target/intree"
)

// Role is the first argument with which a program must call Serve.
const Role = "adapter"

// pageServerRole follows Role, and is followed by a socket and a memory file.
const pageServerRole = "page-server"

// Mutant is a deliberate change to the in-tree VMM.
type Mutant interface {
	Customize(*intree.Parts)
	Wrap(adapter.Target) adapter.Target
}

// Serve is the adapter of a built-in target. Args follow Role: "PEER:MODE PROGRAM SETTINGS BACKEND RESTORER", or
// "TARGET [MUTANT]" for the in-tree VMM. FindMutant may be nil.
func Serve(args []string, findMutant func(id string) (Mutant, error)) error {
	if len(args) == 3 && args[0] == pageServerRole {
		return pageserver.Serve(args[1], args[2])
	}
	if len(args) == 5 {
		if name, mode, _ := strings.Cut(args[0], ":"); externalVMMs[name].program != "" {
			vmm, err := externalVMMs[name].vmm.In(mode)
			if err != nil {
				return err
			}
			// The words before args are those that lead this program here.
			vmm.PageServer = slices.Concat([]string{"/proc/self/exe"}, os.Args[1:len(os.Args)-len(args)], []string{pageServerRole})
			return vmm.Serve(external.Programs{Boot: args[1], Restore: args[4]}, args[2], args[3])
		}
	}
	if len(args) == 0 || len(args) > 2 || inTree[args[0]].Open == nil || len(args) == 2 && findMutant == nil {
		return fmt.Errorf("this command is for clonecheck's own use, and %q names no target", args)
	}
	config, wrap := inTree[args[0]], func(target adapter.Target) adapter.Target { return target }
	if len(args) == 2 {
		mutant, err := findMutant(args[1])
		if err != nil {
			return err
		}
		config.Customize, wrap = mutant.Customize, mutant.Wrap
	}
	target := intree.New(config)
	return errors.Join(intree.Serve(wrap(target)), target.Close())
}
