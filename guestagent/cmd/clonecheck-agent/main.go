// Command clonecheck-agent is the reference guest agent, for an image of your own.
package main

import (
	"flag"
	"fmt"
	"os"

	"github.com/clonecheck/clonecheck/guestagent"
	"github.com/clonecheck/clonecheck/guestagent/restart"
	"github.com/clonecheck/clonecheck/initramfs/early"
)

const usage = `Usage: clonecheck-agent [--] [WORKLOAD [ARGUMENT...]]
       clonecheck-agent fingerprint [FLAG...]      see clonecheck-agent fingerprint --help

Holds the workload for a snapshot and repairs each clone. With no WORKLOAD and no
clonecheck.cgroup, it holds every other process. It runs only in a guest whose kernel
command line has clonecheck.agent, and takes its settings from there:

  clonecheck.agent[=vsock:PORT|serial:DEVICE|unix:PATH]   where to listen (vsock:1024)
  clonecheck.id=acpi|ports:FIRST|none                     the generation ID device (acpi)
  clonecheck.cgroup=NAME                                  the only cgroup to hold
  clonecheck.restart=NAME,...                             services, or workload, to restart in a clone
  clonecheck.hook-timeout=DURATION                        the time for the hooks of one event
  clonecheck.ssh-keys=renew|keep                          a clone's SSH host keys (renew)
  clonecheck.without=STEP,...                             repair steps not to offer

Hooks are the programs in ` + guestagent.HookDir + `, and ` + restart.File + ` has more to restart.
`

func main() {
	if len(os.Args) > 1 && os.Args[1] == "fingerprint" {
		if err := runFingerprint(os.Args[2:]); err != nil {
			fmt.Fprintln(os.Stderr, "clonecheck-agent:", err)
			os.Exit(2)
		}
		return
	}
	flag.Usage = func() { fmt.Fprint(os.Stderr, usage) }
	flag.Parse()
	early.CalmRuntime()
	if err := guestagent.Run(guestagent.Options{Workload: flag.Args()}); err != nil {
		fmt.Fprintln(os.Stderr, "clonecheck-agent:", err)
		os.Exit(1)
	}
}
