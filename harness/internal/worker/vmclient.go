package worker

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/scratch"
	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/contract"
	"github.com/clonecheck/clonecheck/vmm/snapshot"
)

// The snapshots that go into a lab and come out of it.
const labSnapshot, labCapture = "/.clonecheck/snapshot", "/.clonecheck/capture"

const labDiskImage = "/.clonecheck/disk"

const (
	startMethod   Method[startParams, None]   = "vm.start"
	eventsMethod  Method[None, []*Event]      = "vm.events"
	typeMethod    Method[typeParams, None]    = "vm.type"
	captureMethod Method[captureParams, None] = "vm.capture"
	discardMethod Method[None, None]          = "vm.discard"
	checkMethod   Method[checkParams, None]   = "vm.check"
)

// VMs is one guest to boot, or clones to restore, on the in-tree VMM. Exactly one of Boot and Restore is set.
type VMs struct {
	Backend string
	// Timeout is the user's --timeout, for errors to name. Each call is told what is left of it.
	Timeout     time.Duration
	ClockPolicy contract.ClockPolicy
	// Links is empty, or has a socket on the caller's host for each VM's NIC.
	Links   []string
	Boot    *Boot
	Restore *Restore
}

// Boot describes a new guest.
type Boot struct {
	Kernel, Initramfs, Cmdline string
	MemoryMiB, VPs             int
	CPUProfile                 string
	// DiskImage is a file on the caller's host, or empty.
	DiskImage string
}

// Restore describes the clones of a snapshot on the caller's host.
type Restore struct {
	Snapshot                    string
	Clones                      int
	VPs                         *int
	EntropyOptional, SkipRepair bool
	// NICs is empty, or has the network identity of each clone.
	NICs []protocol.NIC
}

// Count returns the number of VMs.
func (v VMs) Count() int {
	if v.Restore != nil {
		return v.Restore.Clones
	}
	return 1
}

type startParams struct {
	VMs
	Limit time.Duration
}

type typeParams struct{ Input []byte }

type captureParams struct {
	Dir     string
	Options vmm.SnapshotOptions
	Limit   time.Duration
}

type checkParams struct{ Backend, Snapshot string }

// carryIn returns the path of a snapshot on the worker's host.
func (c *Client) carryIn(ctx context.Context, dir string) (string, error) {
	if c.lab == nil {
		return dir, nil
	}
	return labSnapshot, c.lab.CopyIn(ctx, dir, labSnapshot)
}

// StartVMs starts the VMs, which must be ready within limit, and run until Stop. A worker takes it once.
func (c *Client) StartVMs(ctx context.Context, vms VMs, limit time.Duration) (err error) {
	due := time.Now().Add(limit)
	if c.lab != nil {
		vms.Links = slices.Clone(vms.Links)
		for index, socket := range vms.Links {
			if vms.Links[index], err = c.carryLink(ctx, index, socket); err != nil {
				return err
			}
		}
	}
	if vms.Restore != nil {
		restore := *vms.Restore
		if restore.Snapshot, err = c.carryIn(ctx, restore.Snapshot); err != nil {
			return err
		}
		vms.Restore = &restore
	}
	if vms.Boot != nil && vms.Boot.DiskImage != "" && c.lab != nil {
		boot := *vms.Boot
		if err := c.lab.CopyIn(ctx, boot.DiskImage, labDiskImage); err != nil {
			return err
		}
		boot.DiskImage, vms.Boot = labDiskImage, &boot
	}
	_, err = call(ctx, c, startMethod, startParams{vms, time.Until(due)})
	return err
}

// Events waits for the VMs' next events. Calls must not overlap.
func (c *Client) Events(ctx context.Context) ([]*Event, error) {
	return call(ctx, c, eventsMethod, None{})
}

// Type sends input to every console, once each guest has taken the earlier input. Calls must not overlap.
func (c *Client) Type(ctx context.Context, input []byte) error {
	_, err := call(ctx, c, typeMethod, typeParams{input})
	return err
}

// CheckSnapshot returns why the worker's host cannot restore a snapshot, if it cannot.
func (c *Client) CheckSnapshot(ctx context.Context, backend, dir string) error {
	dir, err := c.carryIn(ctx, dir)
	if err == nil {
		_, err = call(ctx, c, checkMethod, checkParams{backend, dir})
	}
	return err
}

// Capture saves the first VM in the new directory dir on the caller's host, within limit. With StayPaused, a capture
// that runs out of time ends the VMs. Calls must not overlap.
func (c *Client) Capture(ctx context.Context, dir string, options vmm.SnapshotOptions, limit time.Duration) error {
	if c.lab == nil {
		_, err := call(ctx, c, captureMethod, captureParams{dir, options, limit})
		return err
	}
	copying, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if err := CheckDestination(dir); err != nil {
		return err
	}
	// What a kill leaves in a scratch folder, the next command removes.
	staging, err := scratch.New()
	if err != nil {
		return err
	}
	defer staging.Close()
	if _, err := call(ctx, c, captureMethod, captureParams{labCapture, options, limit}); err != nil {
		return exit.Of(err).New(strings.ReplaceAll(err.Error(), labCapture, "the lab's copy"))
	}
	copied := filepath.Join(staging.Path, "snapshot")
	if err = c.lab.CopyOut(copying, labCapture, copied); err != nil {
		err = fmt.Errorf("%w (it passes through TMPDIR, which needs room for it)", err)
	} else {
		err = publish(copying, copied, dir)
	}
	if err != nil && copying.Err() != nil {
		err = exit.Failed.New("copying the snapshot out of the lab did not end within --timeout")
	}
	if options.StayPaused {
		// The lab is about to end.
		return err
	}
	_, discardErr := call(ctx, c, discardMethod, None{})
	return cmp.Or(err, discardErr)
}

func publish(ctx context.Context, staged, dir string) error {
	saved, err := snapshot.Open(staged)
	if err != nil {
		return err
	}
	defer saved.Close()
	return saved.CopyTo(ctx, dir)
}

// CheckDestination says whether dir could become a snapshot, before any time is spent on one.
func CheckDestination(dir string) error {
	draft, err := snapshot.NewDraft(dir)
	if err != nil {
		return err
	}
	return draft.Close()
}
