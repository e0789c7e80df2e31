package e2e_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// The race detector's program cannot be a small guest's init, so only the adapter, which holds the VMM, is built with it.
func TestTheVMMHasNoDataRace(t *testing.T) {
	if info, ok := debug.ReadBuildInfo(); !ok || !slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("needs the race detector: make test RACE=1")
	}
	s := newSite(t)
	raced := filepath.Join(s.dir, "raced")
	build := exec.Command("go", "build", "-race", "-buildvcs=false", "-o", raced, mainPackage)
	build.Stderr = os.Stderr
	require.NoError(t, build.Run())
	adapter := s.write("adapter", fmt.Sprintf("#!/bin/sh\nGORACE=halt_on_error=1 exec %q adapter kvm\n", raced))
	s.start("--target", "exec:"+adapter, "--lab", "always", "--lab-carry", raced, "--run", "^(gen|life)/").passes(first)
}
