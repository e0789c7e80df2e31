package e2e_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// goInExample runs the go command in a copy of an example's module, whose requirements must follow this module's.
func goInExample(t *testing.T, example string, edit *strings.Replacer, arguments ...string) (string, error) {
	dir := t.TempDir()
	for name, text := range contents(t, inCheckout(t, "docs/examples/"+example)) {
		text = strings.Replace(edit.Replace(text), "=> ../../..", `=> "`+inCheckout(t, ".")+`"`, 1)
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	cmd := exec.CommandContext(t.Context(), "go", arguments...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=-mod=mod -buildvcs=false", "CLONECHECK_KERNEL="+guestKernel.Image)
	said, err := cmd.CombinedOutput()
	return string(said), err
}

var unedited = strings.NewReplacer()

func TestTheBackendExamplePassesBackendtest(t *testing.T) {
	said, err := goInExample(t, "own-backend", unedited, "test", "-v", ".")
	require.NoError(t, err, said)
	assert.Contains(t, said, "--- PASS: TestBackend ")
}

func TestTheBackendExampleBehindAScriptInTheLab(t *testing.T) {
	s := newSite(t)
	program := filepath.Join(s.dir, "own-backend")
	said, err := goInExample(t, "own-backend", unedited, "build", "-o", program)
	require.NoError(t, err, said)
	script := s.write("adapter", "#!/bin/sh\nexec "+program+"\n")
	s.start("--target", "exec:"+script, "--lab", "always", "--lab-carry", program, "--run", first).passes(first)
	assert.Equal(t, "mine", s.report().Target.Backend)
}

func TestTheCaseExamplePassesAndCanFail(t *testing.T) {
	said, err := goInExample(t, "own-case", unedited, "test", "-v", ".")
	require.NoError(t, err, said)
	assert.Contains(t, said, "--- PASS: TestConformance/gen/differs")
	assert.Contains(t, said, "--- PASS: TestConformance/gen/fresh-id")

	said, err = goInExample(t, "own-case", strings.NewReplacer("id != parent", "id == parent", "|fresh-id", ""), "test", ".")
	require.Error(t, err, said)
	assert.Contains(t, said, "--- FAIL: TestConformance/gen/differs")
}
