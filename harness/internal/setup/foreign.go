package setup

import (
	"context"
	"fmt"
	"runtime"

	"github.com/clonecheck/clonecheck/harness/internal/version"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/initramfs"
)

// Architecture returns the GOARCH of the VMM and its guests.
func (s *Setup) Architecture() string { return lab.Architecture(s.options.LabHost) }

// findForeign prepares the options for a lab whose architecture is not this host's.
func (o *Options) findForeign() error {
	if o.Target.Architecture = lab.Architecture(o.LabHost); o.Target.Architecture == runtime.GOARCH {
		return nil
	}
	twin, err := lab.FindTwin()
	o.Image.Foreign = &initramfs.Foreign{Twin: twin}
	return err
}

// fetchForeign gets the libraries for such a lab, and its QEMU, if the target needs either.
func (s *Setup) fetchForeign(ctx context.Context) (err error) {
	foreign := s.options.Image.Foreign
	if foreign == nil || !s.Target.NeedsRoot() {
		return nil
	}
	if foreign.Root, err = lab.FetchRoot(ctx, s.options.Progress); err != nil {
		return fmt.Errorf("getting QEMU and libraries for arm64: %w; or give --vmm-path a static arm64 build", err)
	}
	s.Target.UseRoot(foreign.Root)
	return nil
}

// checkTwin refuses a worker of another version, whose cases would be reported as this one's.
func (s *Setup) checkTwin(hello worker.Hello) error {
	if foreign := s.options.Image.Foreign; foreign != nil && hello.Version != version.String() {
		return fmt.Errorf("%s is version %s, and this program %s; %s", foreign.Twin, hello.Version, version.String(), lab.HowToGetTwin)
	}
	return nil
}
