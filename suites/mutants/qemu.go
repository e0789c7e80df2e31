package mutants

import (
	"context"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/harness/adapter"
)

// QEMU is the target of the mutants for what the in-tree VMM lacks. It needs no KVM.
const QEMU = "qemu"

// QEMUBystanders is Bystanders for those mutants.
var QEMUBystanders = [][]string{{"gen/same-after-pause"}}

func (a *target) Balloon(ctx context.Context, r adapter.BalloonRequest) error {
	return a.Target.(adapter.Ballooner).Balloon(ctx, r)
}

func (a *target) BalloonStats(ctx context.Context, r adapter.Request) (adapter.BalloonStats, error) {
	return a.Target.(adapter.Ballooner).BalloonStats(ctx, r)
}

// withDevice gives a clone other arguments in place of the -device whose value starts with driver.
func withDevice(driver string, replacement ...string) func([]string) []string {
	return func(args []string) []string {
		at := slices.IndexFunc(args, func(arg string) bool { return strings.HasPrefix(arg, driver) })
		if at < 0 {
			return args
		}
		return slices.Concat(args[:at], replacement, args[at+1:])
	}
}

var qemuMutants = []Mutant{
	{
		ID: "balloon-statistics-stale", Title: "A clone's balloon never asks the guest for statistics again", On: QEMU,
		Requirements: of("DEV-1"), Aim: of("dev/inflated-balloon"),
		cloneArgs: withDevice("virtio-balloon-pci", "virtio-balloon-pci,id=balloon"),
	},
	{
		ID: "balloon-size-lost", Title: "A clone's balloon forgets the size that it was to reach", On: QEMU,
		Requirements: of("DEV-1"), Aim: of("dev/inflating-balloon"),
		target: func(a *target) {
			a.restore = func(ctx context.Context, r adapter.RestoreRequest) (adapter.RestoreResult, error) {
				result, err := a.Target.Restore(ctx, r)
				if _, found := r.Machine.Device(adapter.Balloon); found && err == nil {
					err = a.Balloon(ctx, adapter.BalloonRequest{Request: r.Request})
				}
				return result, err
			}
		},
	},
	{
		ID: "rng-repeats", Title: "Every clone's entropy device gives the same bytes", On: QEMU,
		Requirements: of("DEV-1"), Aim: of("dev/idle-rng"),
		cloneArgs: withDevice("virtio-rng-pci", "virtio-rng-pci,rng=fixed", "-object", "rng-random,id=fixed,filename=/dev/zero"),
	},
	{
		ID: "rng-stalled", Title: "A clone's entropy device never answers", On: QEMU,
		Requirements: of("DEV-1"), Aim: of("dev/busy-rng"),
		cloneArgs: withDevice("virtio-rng-pci", "virtio-rng-pci,rng=mute", "-chardev", "null,id=mute", "-object", "rng-egd,id=mute,chardev=mute"),
	},
}
