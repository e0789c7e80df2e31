package disk

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/suites/internal/guestlog"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// boot starts a guest that has filled its ring. The contract says nothing of a disk that fails so early.
func boot(t *harness.T, guest rig.Guest, cached bool) *rig.VM {
	vm := rig.Boot(t, guest)
	if lacks := rig.Ask(vm, probe.OpenDisk, rig.None); lacks != "" {
		t.Unavailablef("the guest's kernel lacks %s", lacks)
	}
	rig.Ask(vm, probe.StartDisk, probe.DiskLoad{Rounds: probe.DiskSlots / probe.DiskRound, Cached: cached})
	status, ended := await(vm, hasEnded)
	if !ended || status.Told == nil {
		t.Brokenf("before any pause or snapshot, the disk does not work: %s %v; %s", status.Error, status.Wrong, describe(vm, status))
	}
	if wrong := status.Told.Differences(hostRing(vm)); wrong != nil {
		t.Brokenf("before any pause or snapshot, the guest's writes are not in the image that the boot named: %v", wrong[0])
	}
	return vm
}

func hasEnded(status probe.DiskStatus) bool { return status.Ended }

// await waits until the writer is done or has ended.
func await(vm *rig.VM, done func(probe.DiskStatus) bool) (status probe.DiskStatus, ok bool) {
	// A flush waits for the host's own disk, which may have a snapshot to write first.
	timeout := max(10*time.Second, vm.T.Patience(2*time.Second))
	ok = rig.Eventually(vm.T, timeout, func() bool {
		status = rig.Ask(vm, probe.WatchDisk, rig.None)
		return status.Ended || done(status)
	})
	return status, ok
}

// goOn checks that the round in flight and the next ones complete.
func goOn(vm *rig.VM, who string) {
	from := rig.Ask(vm, probe.WatchDisk, rig.None).Written
	status, ok := await(vm, func(now probe.DiskStatus) bool { return now.Written >= from+3*probe.DiskRound })
	judge(vm, who, status, ok)
}

// finish waits for the writer's end, and compares what the guest was told with what it reads and what the host's file has.
func finish(vm *rig.VM, who string) {
	status, ok := await(vm, hasEnded)
	judge(vm, who, status, ok)
	checkSlots(vm.T.FromHost(), vm, who+": slots of the host's file that differ from what the guest was told", status.Told.Differences(hostRing(vm)))
}

func stop(vm *rig.VM, who string) {
	rig.Ask(vm, probe.StopDisk, rig.None)
	finish(vm, who)
}

// judge ends the case at the first fault, because the writer does not go on after one.
func judge(vm *rig.VM, who string, status probe.DiskStatus, completed bool) {
	t := vm.T
	observed := fmt.Sprintf("%d writes acknowledged", status.Written)
	if !completed || status.Error != "" {
		observed = strings.TrimPrefix(status.Error+"; "+describe(vm, status), "; ")
	}
	t.Must(t.For(agrees).Risking(hangs).Check(who+": the disk completes its requests", completed, "all", observed))
	t.Must(t.For(agrees).Risking(fails).Check(who+": its requests succeed", status.Error == "", "all", observed))
	checkSlots(t.Checker, vm, who+": slots that read otherwise than the guest was told", status.Wrong)
}

// checkSlots charges DISK-2 with a block of another writer, which only the VMs of its case are. Any other fault is DISK-1's.
func checkSlots(checker harness.Checker, vm *rig.VM, what string, wrong []probe.WrongSlot) {
	if len(wrong) == 0 {
		checker.Check(what, true, "none", "none")
		return
	}
	leaked := slices.ContainsFunc(wrong, func(w probe.WrongSlot) bool {
		_, told, _ := w.Told.Numbered()
		_, found, numbered := w.Found.Numbered()
		return numbered && found != told && found != firstWriter
	})
	if leaked {
		checker = checker.For(private)
	} else {
		checker = checker.For(agrees).Risking(corrupts)
	}
	vm.T.Must(checker.Check(what, false, "none", fmt.Sprintf("%d; %v", len(wrong), wrong[0])))
}

// describe tells a request that the VMM never took from one whose end the guest never heard of.
func describe(vm *rig.VM, status probe.DiskStatus) string {
	ring := hostRing(vm)
	text := fmt.Sprintf("%d writes acknowledged, and the host's file has %d of the next %d", status.Written, landed(ring, status.Written), probe.DiskRound)
	if inFlight, err := rig.TryAsk(vm, probe.ReadFile, "/sys/block/"+status.Device+"/inflight"); err == nil && len(strings.Fields(inFlight)) == 2 {
		text += "; the guest waits for " + strings.Join(strings.Fields(inFlight), " reads and ") + " writes"
	}
	for _, line := range guestlog.Kernel(vm, 0) {
		if strings.Contains(line, "virtio_blk") || strings.Contains(line, " dev vd") {
			return text + fmt.Sprintf("; its kernel logs %q", line)
		}
	}
	return text
}

func hostRing(vm *rig.VM) probe.DiskRing {
	image, err := os.Open(vm.DiskPath())
	vm.T.Try(err)
	defer image.Close()
	data := new([probe.DiskRingBytes]byte)
	_, err = image.ReadAt(data[:], 0)
	vm.T.Try(err)
	return probe.DecodeDiskRing(data)
}

// landed counts the blocks of a round that are in a ring.
func landed(ring probe.DiskRing, first int) (count int) {
	for number := first; number < first+probe.DiskRound; number++ {
		if found, _, ok := ring[probe.DiskSlot(number)].Numbered(); ok && found == number {
			count++
		}
	}
	return count
}
