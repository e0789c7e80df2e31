package setup

import (
	"context"
	"fmt"

	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/harness/platform"
)

// RunCase runs a job on a worker from Attach, and its second half, if it has one, in another lab.
func (s *Setup) RunCase(ctx context.Context, client *worker.Client, job worker.Job) (worker.Result, error) {
	defer s.Busy("running " + job.Case)()
	first, err := client.RunCase(ctx, job)
	if err != nil || first.TransferDir == "" {
		return first, err
	}
	second, err := s.attachSecond(ctx, client, first.MovedTo)
	if err != nil {
		return worker.Result{}, fmt.Errorf("on the second host: %w", err)
	}
	defer second.Stop()
	if err := client.Carry(ctx, first.TransferDir, second, s.Place.Scratch); err != nil {
		return worker.Result{}, err
	}
	job.First = &first.Case
	return second.RunCase(ctx, job)
}

// attachSecond uses the core of the first host, which is idle meanwhile.
func (s *Setup) attachSecond(ctx context.Context, first *worker.Client, difference platform.Difference) (_ *worker.Client, err error) {
	place, config := s.Place, *s.Place.Lab
	place.Lab, place.Beside, config.CPU = &config, first, s.emulator.OtherCPU(config.CPU, difference)
	if difference == platform.OtherVendor {
		if config.Emulator, err = lab.Fetch(ctx, lab.AMD, s.options.Progress); err != nil {
			return nil, err
		}
	}
	client, _, err := s.attachAt(ctx, place)
	return client, err
}

// secondHosts returns the other labs that a case can move to.
func (s *Setup) secondHosts() (hosts []platform.Difference) {
	for _, difference := range []platform.Difference{platform.LesserModel, platform.OtherTSCRate} {
		if s.emulator.OtherCPU(s.options.LabCPU, difference) != "" {
			hosts = append(hosts, difference)
		}
	}
	// Not the other way: a run in the AMD lab never builds Bochs.
	if amd, err := lab.EmulatorOf(lab.AMD); err == nil && s.options.LabHost == lab.Intel {
		if _, err := s.labKernel.Modules(amd.Spec().Drivers...); err == nil && amd.Spec().Missing() == nil {
			hosts = append(hosts, platform.OtherVendor)
		}
	}
	return hosts
}
