// Package setup brings a target, a guest and a place to run them together, for every command.
package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/guest"
	"github.com/clonecheck/clonecheck/harness/internal/scratch"
	"github.com/clonecheck/clonecheck/harness/internal/targets"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/vmm/snapshot"
)

// Options are the user's choices.
type Options struct {
	Target targets.Choice
	// LabHost, if set, is the vendor or the architecture of the lab's CPU, and asks for the lab. LabCPU is in the notation of that host's emulator, or empty.
	LabHost, LabCPU string
	// LabKernel, if set, is the lab's own kernel, as for Kernel. LabCmdline is added to its command line.
	LabKernel, LabCmdline string
	// Observer is empty for its default.
	Observer harness.ObserverMode
	// Kernel is as for kernel.Options.Path.
	Kernel string
	Image  guest.Config
	// NoGuest is for a command that only restores.
	NoGuest bool
	// MemoryMiB is the guest's RAM. Zero means the usual amount, or as much more as the files in its initramfs need.
	MemoryMiB int
	// Jobs is the number of cases to run at once. Zero means as many as the host has room for.
	Jobs int
	// Progress is told of downloads, and of the use of the lab.
	Progress io.Writer
	// SelfArgs is as for worker.Place.
	SelfArgs []string
}

// Setup is a target with a guest and a place to run it.
type Setup struct {
	Target *targets.Target
	// Workers is how many cases run at once.
	Workers int
	// Fills says that there is room for one more; see AttachFiller.
	Fills bool
	// Prepare sets the rest, unless the target is unavailable.
	Guest     harness.Guest
	GuestInfo reports.Guest
	Place     worker.Place

	options           Options
	capacity          capacity
	image             *guest.Image
	memoryMiB         int
	kernel, labKernel *kernel.Kernel
	emulator          lab.Emulator
	scratch           *scratch.Dir
	checkpoint        *checkpoint
}

// Open is Resolve and Prepare, for a command that has nothing to show of a target that is unavailable.
func Open(ctx context.Context, options Options) (*Setup, error) {
	s, err := Resolve(ctx, options)
	if err != nil {
		return nil, err
	}
	return s, s.PrepareAvailable(ctx)
}

// Resolve finds every mistake in the options that can be found without a VM. It downloads nothing.
func Resolve(ctx context.Context, options Options) (_ *Setup, err error) {
	options.LabCPU = cmp.Or(options.LabCPU, lab.DefaultCPU)
	if err := options.Observer.Validate(); err != nil {
		return nil, fmt.Errorf("--observer %w", err)
	}
	if options.Target.Lab, err = options.Target.Lab.On(options.LabHost); err != nil {
		return nil, fmt.Errorf("--lab-host: %w", err)
	}
	if err := options.findForeign(); err != nil {
		return nil, err
	}
	s := &Setup{options: options, GuestInfo: reports.Guest{Agent: options.Image.AgentName()}}
	if s.Target, err = targets.Resolve(ctx, options.Target); err != nil {
		return nil, err
	}
	if s.emulator, err = lab.EmulatorOf(options.LabHost); err != nil && (s.Target.InLab() || options.LabKernel != "") {
		return nil, err
	}
	if s.Target.InLab() {
		if options.LabHost != "" {
			s.Target.LabNotice = fmt.Sprintf("Using the lab, an emulated KVM host, as --lab-host %s asks.", options.LabHost)
		}
		if err := s.emulator.CheckCPU(ctx, options.LabCPU); err != nil {
			return nil, fmt.Errorf("--lab-cpu %s: %w", options.LabCPU, err)
		}
	}
	if options.LabKernel+options.LabCmdline != "" && !s.Target.InLab() && s.Target.Unavailable == "" {
		return nil, errors.New("--lab-kernel and --lab-cmdline are for the lab, which this run would not use; add --lab always")
	}
	if options.LabKernel != "" && options.LabKernel != "distribution" {
		if err := s.findLabKernel(ctx); err != nil {
			return nil, err
		}
	}
	if !options.NoGuest {
		if err := s.assemble(); err != nil {
			return nil, err
		}
	}
	if err := s.planJobs(); err != nil {
		return nil, err
	}
	if options.Kernel != "" && options.Kernel != "distribution" && s.needsKernel() {
		if err := s.findKernel(ctx); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *Setup) assemble() (err error) {
	if s.image, err = guest.Assemble(s.options.Image); err != nil {
		return err
	}
	return s.sizeGuest()
}

// rootMemoryMiB is the usual RAM of a guest with the user's own root.
const rootMemoryMiB = 512

func (s *Setup) sizeGuest() error {
	const most = snapshot.MaxMemoryBytes >> 20
	usual, spare := harness.DefaultMemoryMiB, harness.DefaultMemoryMiB/4
	if s.options.Image.Root != nil {
		usual, spare = rootMemoryMiB, rootMemoryMiB/2
	}
	s.memoryMiB = s.options.MemoryMiB
	switch asked, least := s.options.MemoryMiB, s.image.LeastMemoryMiB(); {
	case asked == 0:
		// An even number, since some VMMs take no other.
		s.memoryMiB = max(usual, least+spare) &^ 1
	case asked < 0 || asked > most:
		return fmt.Errorf("--memory is %d; give 1 to %d MiB", asked, most)
	case asked < least:
		return fmt.Errorf("the guest's kernel and files do not fit in %d MiB; give --memory at least %d", asked, least)
	}
	return nil
}

func (s *Setup) needsKernel() bool { return !s.options.NoGuest || s.Target.InLab() }

func (s *Setup) findKernel(ctx context.Context) (err error) {
	s.kernel, err = kernel.Find(ctx, kernel.Options{Architecture: s.Architecture(), Path: s.options.Kernel, Fetch: true, Progress: s.options.Progress})
	if err == nil && !s.options.NoGuest {
		_, err = s.kernel.Modules(slices.Concat(s.image.Drivers(), s.Target.Drivers)...)
	}
	return err
}

// PrepareAvailable is Prepare, but fails for a target that is unavailable.
func (s *Setup) PrepareAvailable(ctx context.Context) error {
	if s.Target.Unavailable != "" {
		return exit.Unavailable.New(s.Target.Unavailable)
	}
	return s.Prepare(ctx)
}

// Prepare gets the kernel and packs the guest. If it succeeds, the caller must call Close.
func (s *Setup) Prepare(ctx context.Context) (err error) {
	if s.Target.Unavailable != "" {
		return nil
	}
	if s.Target.InLab() {
		fmt.Fprintln(s.options.Progress, s.Target.LabNotice)
	}
	if s.kernel == nil && s.needsKernel() {
		if err := s.findKernel(ctx); err != nil {
			return err
		}
	}
	if err := s.fetchForeign(ctx); err != nil {
		return err
	}
	if s.scratch, err = scratch.New(); err != nil {
		return err
	}
	s.Place = worker.Place{Scratch: s.scratch.Path, SelfArgs: s.options.SelfArgs}
	if err = s.pack(ctx); err != nil {
		s.Close()
	}
	return err
}

func (s *Setup) pack(ctx context.Context) (err error) {
	if !s.options.NoGuest {
		s.Guest, s.GuestInfo.Image, err = s.image.Write(ctx, s.kernel, s.scratch.Path)
		s.Guest.MemoryMiB, s.GuestInfo.Kernel = s.memoryMiB, s.kernel.Release
	}
	if err == nil && s.Target.InLab() {
		err = s.configureLab(ctx)
	}
	return err
}

// packRoot packs the guest again, with the user's root in its initramfs, for a target that lacks a kind of disk.
func (s *Setup) packRoot(ctx context.Context, lacks adapter.Capability) error {
	fmt.Fprintf(s.options.Progress, "The image goes into the guest's RAM, since %s.\n", lacks.Unclaimed())
	if err := s.image.PackRoot(ctx, s.scratch.Path); err != nil {
		return exit.Unavailable.Wrap(fmt.Errorf("%s, and the image cannot go into the guest's RAM: %w", lacks.Unclaimed(), err))
	}
	if err := s.sizeGuest(); err != nil {
		return err
	}
	return s.pack(ctx)
}

// findLabKernel takes the one that was named, or else the guest's if that can host guests too.
func (s *Setup) findLabKernel(ctx context.Context) (err error) {
	var lacking error
	if s.options.LabKernel == "" {
		if _, lacking = s.kernel.Modules(s.emulator.Spec().Drivers...); lacking == nil {
			s.labKernel = s.kernel
			return nil
		}
	}
	if s.labKernel, err = kernel.Find(ctx, kernel.Options{Architecture: s.Architecture(), Path: s.options.LabKernel, Fetch: true, Progress: s.options.Progress}); err == nil {
		_, err = s.labKernel.Modules(s.emulator.Spec().Drivers...)
	}
	if err != nil {
		return fmt.Errorf("the lab's kernel (--lab-kernel): %w", errors.Join(lacking, err))
	}
	return nil
}

func (s *Setup) configureLab(ctx context.Context) error {
	if s.labKernel == nil {
		if err := s.findLabKernel(ctx); err != nil {
			return err
		}
	}
	emulator, err := s.emulator.Fetch(ctx, s.options.Progress)
	if err != nil {
		return err
	}
	files := slices.Concat(s.Target.Files, []string{s.Guest.Kernel, s.Guest.BzImage, s.Guest.Initramfs})
	s.Place.Lab = &lab.Config{
		Kernel: s.labKernel, Cmdline: s.options.LabCmdline, Emulator: emulator, Foreign: s.options.Image.Foreign, CPU: s.options.LabCPU, Programs: s.Target.Programs,
		Disk: s.Guest.RootDisk, Files: slices.DeleteFunc(files, func(path string) bool { return path == "" }),
	}
	if s.options.Image.Root != nil {
		// An audit keeps one guest and one snapshot at a time, each with its layer.
		const layersMiB = 1024
		s.SizeLab(2*s.Guest.MemoryMiB + layersMiB)
	} else {
		s.SizeLab(harness.GuestsAtOnce * max(s.Guest.MemoryMiB, harness.DefaultMemoryMiB))
	}
	s.Place.SecondHosts = s.secondHosts()
	return nil
}

// hostMemoryMiB is what a worker's host needs beside its guests.
const hostMemoryMiB = 2048

// SizeLab gives the lab, if there is one, room for guests and snapshots of this size in all.
func (s *Setup) SizeLab(guestsMiB int) {
	if s.Place.Lab != nil {
		s.Place.Lab.MemoryMiB = hostMemoryMiB + guestsMiB
		if s.Target.HugePages {
			s.Place.Lab.MemoryMiB += guestsMiB
			s.Place.Lab.Cmdline = fmt.Sprintf("hugepages=%d %s", (guestsMiB+1)/2, s.options.LabCmdline)
		}
	}
}

// Close removes the setup's scratch files.
func (s *Setup) Close() {
	if s.scratch != nil {
		s.scratch.Close()
		s.scratch = nil
	}
}

// Attach starts a worker with the target's adapter. The caller must stop it.
func (s *Setup) Attach(ctx context.Context) (*worker.Client, worker.Hello, error) {
	return s.attachAt(ctx, s.Place)
}

// AttachWorker is Attach for one of count workers, which gets CPUs of its own. A lab finds its own.
func (s *Setup) AttachWorker(ctx context.Context, index, count int) (*worker.Client, worker.Hello, error) {
	if client, hello := s.attachSaved(ctx); client != nil {
		return client, hello, nil
	}
	place := s.Place
	if count > 1 {
		place.CPUs = s.capacity.share(index, count)
	}
	return s.attachAt(ctx, place)
}

// AttachFiller is Attach for a lab that takes the time which another worker's leaves of its core.
func (s *Setup) AttachFiller(ctx context.Context, beside *worker.Client) (*worker.Client, worker.Hello, error) {
	// While both want the core, the filler gets a quarter of it.
	const nice = 5
	place, config := s.Place, *s.Place.Lab
	place.Lab, place.Beside, config.Nice = &config, beside, nice
	return s.attachAt(ctx, place)
}

func (s *Setup) attachAt(ctx context.Context, place worker.Place) (*worker.Client, worker.Hello, error) {
	defer s.Busy("starting " + s.Target.Report.Name)()
	client, err := worker.Start(ctx, place)
	if err != nil {
		return nil, worker.Hello{}, err
	}
	hello, err := client.Attach(ctx, s.Target.Adapter, s.options.Target.Mode, s.Guest, s.options.Observer)
	if err == nil {
		err = s.checkTwin(hello)
	}
	if err != nil {
		client.Stop()
		return nil, hello, fmt.Errorf("%w%s", err, s.KVMAdvice(hello))
	}
	return client, hello, nil
}

// AttachAvailable is Attach for a command, which says what it clones and cannot use an unavailable target.
func (s *Setup) AttachAvailable(ctx context.Context) (*worker.Client, worker.Hello, error) {
	client, hello, err := s.Attach(ctx)
	if err != nil {
		return nil, hello, err
	}
	d := hello.Description
	if d.Unavailable != "" {
		client.Stop()
		return nil, hello, exit.Unavailable.New(d.Unavailable)
	}
	for _, need := range []adapter.Capability{adapter.HasReadOnlyDisk, adapter.HasDisk} {
		if s.Guest.RootDisk != "" && !d.Has(need) {
			client.Stop()
			if err := s.packRoot(ctx, need); err != nil {
				return nil, hello, err
			}
			return s.AttachAvailable(ctx)
		}
	}
	fmt.Fprintln(s.options.Progress, reports.Printable(fmt.Sprintf("Cloning Linux %s on %s (%s).", s.GuestInfo.Kernel, d.Name, d.Backend)))
	return client, hello, nil
}

// KVMAdvice returns a sentence to add to an adapter's error, if this host's KVM may be its cause.
func (s *Setup) KVMAdvice(hello worker.Hello) string {
	if s.Target.KVMProblem == "" || hello.Description.Backend == platform.TCG {
		return ""
	}
	return fmt.Sprintf(". If the adapter needs KVM, this host's cannot be used (%s); --lab always runs it in the lab", s.Target.KVMProblem)
}
