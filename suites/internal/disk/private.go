package disk

import (
	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// The owners of blocks. Every VM of the other cases is firstWriter, as is the source here until its snapshot.
const firstWriter, firstClone, secondClone, laterSource = 0, 1, 2, 3

func privateDisks(t *harness.T) {
	write := func(vm *rig.VM, who string, owner, rounds int) {
		rig.Ask(vm, probe.StartDisk, probe.DiskLoad{Owner: owner, Rounds: rounds})
		finish(vm, who)
	}
	read := func(vm *rig.VM, who string) { write(vm, who, firstWriter, 0) }
	survives := t.Description.Has(adapter.SourceSurvives)
	source := boot(t, plain, false)
	snapshot := source.Snapshot(rig.Capture{Last: !survives})
	first := snapshot.Clone()
	// The first restore has worked, so what refuses the later ones is the disk that another clone has, or has written.
	second := snapshot.Begin(rig.RestoreRequest{}).CheckRestored("a second clone beside the first")

	// Each writes fewer blocks than the last, so that none covers up what has reached it.
	write(first, "the first clone", firstClone, 3)
	write(second, "the second clone after the first's writes", secondClone, 2)
	if survives {
		write(source, "the source after its clones' writes", laterSource, 1)
	}
	read(first, "the first clone after the others' writes")
	read(second, "the second clone after the others' writes")
	first.Destroy()
	second.Destroy()
	const late = "a clone that is restored after all those writes"
	read(snapshot.Begin(rig.RestoreRequest{}).CheckRestored(late), late)
}
