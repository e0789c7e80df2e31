package guestagent

import (
	"context"
	"errors"
	"slices"

	"github.com/clonecheck/clonecheck/guestagent/internal/sysgenid"
	"github.com/clonecheck/clonecheck/guestagent/repair"
	"github.com/clonecheck/clonecheck/guestagent/workload"
)

// createNotices makes the files that tell a process of a restore. They must exist before it starts, to be mapped.
func createNotices() error {
	return errors.Join(workload.LeaveSeed(workload.SeedFile, nil), sysgenid.Create(sysgenid.Path))
}

func updateNotices(_ context.Context, event repair.Event) error {
	if event.Kind != repair.PostRestore {
		return nil
	}
	unique := slices.Concat(event.Generation[:], []byte(event.Identity.BootID))
	return errors.Join(workload.LeaveSeed(workload.SeedFile, unique), sysgenid.Advance(sysgenid.Path))
}
