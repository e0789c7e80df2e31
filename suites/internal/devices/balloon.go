package devices

import (
	"fmt"
	"strconv"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/suites/rig"
)

const (
	dev1        = "DEV-1"
	pagesPerMiB = 256
)

var (
	stuckBalloon    = harness.Major("The guest does not get its memory back, or the host cannot reclaim it.")
	staleStatistics = harness.Minor("A host that sizes the balloon by the guest's statistics may starve the guest.")
	memFree         = lazy.Regexp(`MemFree: +(\d+) kB`)
)

func freeMiB(vm *rig.VM) int {
	found := memFree().FindStringSubmatch(rig.Ask(vm, probe.ReadFile, "/proc/meminfo"))
	if found == nil {
		vm.T.Brokenf("the /proc/meminfo of %s has no MemFree", vm.Name)
	}
	kibibytes, err := strconv.Atoi(found[1])
	vm.T.Try(err)
	return kibibytes >> 10
}

// balloon is the balloon of a guest and of its clones.
type balloon struct {
	t      *harness.T
	target adapter.Ballooner
	// size is half of the guest's free memory, in MiB.
	size int
}

// bootBalloon returns a guest whose balloon has been seen to work, and is empty.
func bootBalloon(t *harness.T) (balloon, *rig.VM) {
	vm := rig.Boot(t, rig.Guest{VPs: 1, Devices: []string{adapter.Balloon}})
	t.Weigh(stuckBalloon)
	b := balloon{t, t.Target.(adapter.Ballooner), freeMiB(vm) / 2}
	for _, size := range []int{b.size, 0} {
		t.Try(b.target.Balloon(t.Context(), adapter.BalloonRequest{Request: adapter.Request{VM: vm.Name}, SizeMiB: size}))
		if pages := b.settle(vm, size); pages != size*pagesPerMiB {
			t.Brokenf("before any pause or snapshot, a balloon of %d MiB has %d pages", size, pages)
		}
	}
	if current, account := b.statistics(vm); !current {
		t.Brokenf("before any pause or snapshot, the balloon's statistics have %s", account)
	}
	return b, vm
}

func (b balloon) set(vm *rig.VM, size int) {
	request := adapter.BalloonRequest{Request: adapter.Request{VM: vm.Name}, SizeMiB: size}
	if failure := rig.Failure(b.t, b.target.Balloon(b.t.Context(), request)); failure != nil {
		b.t.FromAdapter().Failf("setting the balloon of %s failed: %v", vm.Name, failure)
	}
}

// settle waits until the balloon has a size, or comes no nearer to it. It returns the number of pages.
func (b balloon) settle(vm *rig.VM, size int) (pages int) {
	distance := func() int { return max(pages-size*pagesPerMiB, size*pagesPerMiB-pages) }
	pages = rig.Ask(vm, probe.BalloonPages, rig.None)
	for moving := true; moving && distance() > 0; {
		before := distance()
		moving = rig.Eventually(b.t, stallTimeout(b.t), func() bool {
			pages = rig.Ask(vm, probe.BalloonPages, rig.None)
			return distance() < before
		})
	}
	return pages
}

func (b balloon) checkReaches(vm *rig.VM, what string, size int) {
	b.t.Must(harness.Equal(b.t.Concerning(what), what+", in pages", size*pagesPerMiB, b.settle(vm, size)))
}

func (b balloon) checkResizes(vm *rig.VM, what string, size int) {
	b.set(vm, size)
	b.checkReaches(vm, what, size)
}

// statistics waits until the VMM has about the guest's own figure of free memory, if it has statistics at all.
func (b balloon) statistics(vm *rig.VM) (current bool, account string) {
	const interval = time.Second
	t := b.t
	return !t.Description.Has(adapter.BalloonStatistics) || rig.Eventually(t, 2*interval+stallTimeout(t), func() bool {
		stats, err := b.target.BalloonStats(t.Context(), adapter.Request{VM: vm.Name})
		if failure := rig.Failure(t, err); failure != nil {
			account = fmt.Sprint("no figure: ", failure)
			return false
		}
		free := freeMiB(vm)
		account = fmt.Sprintf("%d MiB free, where the guest has %d", stats.FreeMiB, free)
		return max(stats.FreeMiB-free, free-stats.FreeMiB) < b.size/4
	}), account
}

// inflatedBalloon also has the statistics' buffer wait in the device at each boundary.
func inflatedBalloon(t *harness.T) {
	b, vm := bootBalloon(t)
	vm = cross(vm, dev1, func(source *rig.VM) crossing {
		b.checkResizes(source, "the balloon inflates", b.size)
		// The figure from before the boundary must differ from the one that is due after it.
		if current, account := b.statistics(source); !current {
			t.Unprovenf("statistics that change across the boundary: before it they had %s", account)
		}
		return crossing{after: func(vm *rig.VM, when string) {
			b.checkReaches(vm, when+": the balloon keeps its size", b.size)
			b.checkResizes(vm, when+": the balloon deflates", 0)
			if t.Description.Has(adapter.BalloonStatistics) {
				current, account := b.statistics(vm)
				t.FromAdapter().Risking(staleStatistics).Check(when+": the statistics follow the guest", current, "the guest's figure", account)
			}
		}}
	})
	checkUsable(vm)
}

// checkUsable fills three quarters of free memory, of which the balloon had a half.
func checkUsable(vm *rig.VM) {
	t, stamps := vm.T, probe.Stamps{Rest: 1}
	t.Weigh(harness.Critical("The guest loses data in memory that has come back from the balloon."))
	rig.Ask(vm, probe.FillMemory, probe.Fill{Key: stamps.Rest})
	harness.Equal(t, "wrong pages among those that came back", 0, rig.Ask(vm, probe.CheckMemory, stamps))
	if t.Description.Has(adapter.CapturesClones) {
		// A VMM may leave out of a snapshot what it takes to be still in the balloon.
		clone := vm.Snapshot(rig.Capture{Unprepared: true, Last: true}).Raw()
		harness.Equal(t, "wrong pages among them in a further clone", 0, rig.Ask(clone, probe.CheckMemory, stamps))
	}
}

func inflatingBalloon(t *harness.T) {
	b, vm := bootBalloon(t)
	cross(vm, dev1, func(source *rig.VM) crossing {
		watched := time.Now()
		rig.Ask(source, probe.WatchBalloon, b.size*pagesPerMiB)
		b.set(source, b.size)
		// A question would take as long as the rest of the inflation.
		rig.Sleep(t, t.Platform.Scale(time.Millisecond))
		var boundary time.Duration
		return crossing{
			paused: func() { boundary = time.Since(watched) },
			after: func(vm *rig.VM, when string) {
				b.checkReaches(vm, when+": the balloon goes on inflating", b.size)
				// The guest's watch began after the host's, and its clock runs no faster before the boundary.
				if short := rig.Ask(vm, probe.BalloonShortAfter, boundary); short == nil {
					t.Unprovenf("a balloon that is inflating at the boundary: it was not seen to be short of its size %s", when)
				} else {
					t.Notef("The balloon had %d pages of %d %s.", short.Pages, b.size*pagesPerMiB, when)
				}
				b.checkResizes(vm, when+": the balloon deflates", 0)
			},
		}
	})
}
