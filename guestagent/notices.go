package guestagent

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/clonecheck/clonecheck/guestagent/internal/sysgenid"
	"github.com/clonecheck/clonecheck/guestagent/repair"
	"github.com/clonecheck/clonecheck/guestagent/workload"
)

// createNotices makes the files that tell a process of a restore. They must exist before it starts, to be mapped.
func createNotices() error {
	shareVMClock()
	return errors.Join(workload.LeaveSeed(workload.SeedFile, nil), sysgenid.Create(sysgenid.Path))
}

// shareVMClock lets every user read the device, which Linux's ptp_vmclock.c gives to root alone. The udev rule does the same
// for a driver that is loaded later.
func shareVMClock() {
	devices, _ := filepath.Glob("/dev/vmclock[0-9]*")
	for _, device := range devices {
		_ = os.Chmod(device, 0o444) // A read-only /dev is as its owner wants it.
	}
}

func updateNotices(_ context.Context, event repair.Event) error {
	if event.Kind != repair.PostRestore {
		return nil
	}
	return renewNotices(slices.Concat(event.Generation[:], []byte(event.Identity.BootID)))
}

func renewNotices(unique []byte) error {
	return errors.Join(workload.LeaveSeed(workload.SeedFile, unique), sysgenid.Advance(sysgenid.Path))
}
