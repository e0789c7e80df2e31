package targets

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/child"
	"github.com/clonecheck/clonecheck/harness/internal/tap"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
	"github.com/clonecheck/clonecheck/harness/internal/targets/pageserver"
	"github.com/clonecheck/clonecheck/harness/target/intree"
)

// Role is the first argument with which a program must call Serve.
const Role = "adapter"

// pageServerRole follows Role, and is followed by a socket and a memory file.
const pageServerRole = "page-server"

// tapRole follows Role in the process that makes a tap and then becomes a VMM: "tap NAME COMMAND...".
const tapRole = "tap"

// Mutant is a deliberate change to a target. Customize is for the in-tree VMM, and CloneArgs for another.
type Mutant interface {
	Customize(*intree.Parts)
	CloneArgs([]string) []string
	Wrap(adapter.Target) adapter.Target
}

// Serve is the adapter of a built-in target. Args follow Role: "PEER:MODE PROGRAM SETTINGS BACKEND RESTORER [MUTANT]", or
// "TARGET [MUTANT]" for the in-tree VMM. FindMutant may be nil.
func Serve(args []string, findMutant func(id string) (Mutant, error)) error {
	if len(args) == 3 && args[0] == pageServerRole {
		return pageserver.Serve(args[1], args[2])
	}
	if len(args) > 2 && args[0] == tapRole {
		return tap.Launch(child.SocketDescriptor, args[1], args[2:])
	}
	if len(args) == 5 || len(args) == 6 && findMutant != nil {
		if name, mode, _ := strings.Cut(args[0], ":"); externalVMMs[name].program != "" {
			vmm, err := externalVMMs[name].vmm.In(mode)
			if err != nil {
				return err
			}
			// The words before args are those that lead this program here.
			self := slices.Concat([]string{"/proc/self/exe"}, os.Args[1:len(os.Args)-len(args)])
			vmm.PageServer, vmm.TapLauncher = slices.Concat(self, []string{pageServerRole}), slices.Concat(self, []string{tapRole})
			if len(args) == 6 {
				mutant, err := findMutant(args[5])
				if err != nil {
					return err
				}
				vmm = mutated(vmm, mutant)
			}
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

func mutated(vmm external.VMM, mutant Mutant) external.VMM {
	args := vmm.Args
	vmm.WrapTarget, vmm.Args = mutant.Wrap, func(l external.Launch) []string {
		if l.Restore == nil {
			return args(l)
		}
		return mutant.CloneArgs(args(l))
	}
	return vmm
}
