package disk

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// newestRound returns the first number of the last round that has reached the host's file, and whether only a part of it has.
// The rest of such a round is in flight, since the guest submitted it all at once.
func newestRound(vm *rig.VM) (first int, partial bool) {
	ring := hostRing(vm)
	for _, block := range ring {
		if number, _, ok := block.Numbered(); ok {
			first = max(first, number-number%probe.DiskRound)
		}
	}
	return first, landed(ring, first) < probe.DiskRound
}

// pauseInRound leaves the guest paused, if it can with a part of a round in the host's file.
//
// A VMM may instead finish its requests while it pauses. Then the round is partial when the pause is sent, and the last
// one when it returns. Other VMMs do that by chance, so it counts only if it is all that several pauses show.
func pauseInRound(vm *rig.VM, who string) {
	const most, enoughDrained = 24, 4
	t, drained := vm.T, 0
	for pauses := 1; ; pauses++ {
		sent, caught := awaitPartialRound(vm)
		vm.Pause()
		round, partial := newestRound(vm)
		if caught && round == sent {
			drained++
		}
		switch {
		case partial:
			t.Notef("Pause %d of %s returned with writes in flight.", pauses, who)
			return
		case caught && round == sent && drained >= enoughDrained:
			t.Notef("Pause %d of %s was sent with writes in flight, which the VMM finished meanwhile.", pauses, who)
			return
		case pauses == most:
			t.Unprovenf("that a request in flight completes once: too few of %d pauses of %s met one", most, who)
			return
		}
		vm.Resume()
		if !caught {
			goOn(vm, who+" after a pause")
		}
	}
}

// awaitPartialRound waits for a round that has only just begun to arrive.
func awaitPartialRound(vm *rig.VM) (first int, caught bool) {
	earlier, _ := newestRound(vm)
	for deadline := time.Now().Add(vm.T.Patience(250 * time.Millisecond)); time.Now().Before(deadline); {
		rig.Sleep(vm.T, vm.T.Patience(time.Millisecond))
		first, partial := newestRound(vm)
		if partial && first > earlier {
			return first, true
		}
		earlier = first
	}
	return 0, false
}

// pauseInService is pauseInRound on a slow file. Linux lets one buffered write into a file at a time, so each of the VMM's
// waits for a long one of the harness, to a part of the image that the guest never uses.
func pauseInService(vm *rig.VM, who string) {
	const start, length = 1 << 20, rig.DiskBytes - 1<<20
	t := vm.T
	image, err := os.OpenFile(vm.DiskPath(), os.O_WRONLY, 0)
	t.Try(err)
	busy, relent := context.WithCancel(t.Context())
	writing := rig.Go(t, func(context.Context) (err error) {
		for zeros := make([]byte, length); busy.Err() == nil && err == nil; {
			_, err = image.WriteAt(zeros, start)
		}
		// A hole only makes the copies quicker.
		_ = unix.Fallocate(int(image.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, start, length)
		return errors.Join(err, image.Close())
	})
	defer func() {
		relent()
		_ = writing.Wait() // An error that is not the VMM's ends the case.
	}()
	pauseInRound(vm, who)
}
