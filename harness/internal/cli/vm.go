package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/harness/internal/vmcmd"
	"github.com/clonecheck/clonecheck/vmm/backend"
)

// vmCommand gives `vm` the backends, and the rule about the lab, that `run` has.
func vmCommand() *cobra.Command {
	return vmcmd.Host{Open: openBackend, UseLab: placeBackend}.Command()
}

func checkBackend(name string) error {
	if config, ok := inTree[name]; !ok || config.Backend != name {
		return fmt.Errorf("there is no backend %q; use kvm or mshv", name)
	}
	return nil
}

func openBackend(name string) (backend.Backend, error) {
	if err := checkBackend(name); err != nil {
		return nil, err
	}
	return inTree[name].Open()
}

func placeBackend(name, labMode string, progress io.Writer) (bool, error) {
	if err := checkBackend(name); err != nil {
		return false, err
	}
	f := siteFlags{target: name, lab: labMode}
	t, err := f.resolveTarget()
	if err != nil {
		return false, err
	}
	inLab, err := f.useLab(&t, progress)
	if err == nil && t.unavailable != "" {
		err = exitError{exitUnavailable, errors.New(t.unavailable)}
	}
	return inLab, err
}
