// Package scripts_test runs the Makefile's scripts against stand-ins for the programs that they call.
package scripts_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// host is a folder that is the whole of PATH, so that no real package manager is in reach.
type host struct {
	*testing.T
	dir string
	env []string
}

func newHost(t *testing.T) host {
	h := host{T: t, dir: t.TempDir()}
	for _, name := range []string{"bash", "env", "dirname", "grep", "cat", "cp", "mkdir", "mktemp"} {
		path, err := exec.LookPath(name)
		require.NoError(t, err)
		require.NoError(t, os.Symlink(path, filepath.Join(h.dir, name)))
	}
	// Go's test cache notices only the files that the test itself looks at.
	for _, path := range []string{"need", "need-lab", "conformance", "uses-lab", "action", "../../action.yml", "../../Makefile"} {
		require.FileExists(t, path)
	}
	return h
}

// has adds a program that logs its arguments and then runs script.
func (h host) has(name, script string) {
	text := "#!/bin/sh\n{ printf %s " + filepath.Base(name) + "; printf ' <%s>' \"$@\"; echo; } >>\"$PATH/log\"\n" + script + "\n"
	require.NoError(h, os.WriteFile(filepath.Join(h.dir, name), []byte(text), 0o700))
}

func (h host) run(command ...string) (code int, said, log string) {
	cmd := exec.CommandContext(h.Context(), command[0], command[1:]...)
	cmd.Env = append([]string{"PATH=" + h.dir}, h.env...)
	output, err := cmd.CombinedOutput()
	if !errors.As(err, new(*exec.ExitError)) {
		require.NoError(h, err)
	}
	logged, _ := os.ReadFile(filepath.Join(h.dir, "log"))
	return cmd.ProcessState.ExitCode(), string(output), string(logged)
}

func TestNeed(t *testing.T) {
	const install = "<install> <-y> <--no-install-recommends> <absent-package>\n"
	for name, test := range map[string]struct {
		programs map[string]string
		code     int
		said     string
		installs bool
	}{
		"nothing is missing":   {map[string]string{"absent": ""}, 0, "", false},
		"another distribution": {nil, 2, "testing needs absent. Install them with your package manager", false},
		"root":                 {map[string]string{"apt-get": "", "dpkg": "", "id": "echo 0"}, 0, "Installing absent-package", true},
		"apt fails":            {map[string]string{"apt-get": "exit 100", "dpkg": "", "id": "echo 0"}, 2, "apt-get install absent-package", true},
		"no sudo":              {map[string]string{"apt-get": "", "dpkg": "", "id": "echo 1000"}, 2, "as root, then try again", false},
		"sudo would prompt":    {map[string]string{"apt-get": "", "dpkg": "", "id": "echo 1000", "sudo": "exit 1"}, 2, "as root, then try again", false},
		"sudo would not":       {map[string]string{"apt-get": "", "dpkg": "", "id": "echo 1000", "sudo": `shift; "$@" || [ "$1" = true ]`}, 0, "Installing", true},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			for program, script := range test.programs {
				h.has(program, script)
			}
			code, said, log := h.run("./need", "testing", "bash=bash", "/proc/self=procps", "absent=absent-package")
			assert.Equal(t, test.code, code)
			assert.Contains(t, said, test.said)
			assert.Equal(t, test.installs, strings.Contains(log, install), log)
			assert.Equal(t, strings.Count(log, "sudo"), strings.Count(log, "sudo <-n>"), "with no terminal, sudo must never ask")
		})
	}
}

func TestMakeConformance(t *testing.T) {
	program, err := exec.LookPath("make")
	require.NoError(t, err)
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	const pattern = `^a$|$(b) 'c' "d" \.#`
	for want, variables := range map[string][]string{
		"<kvm> <--out> <out/kvm> <--lab> <always> <--require> <all> <--fail-on> <note>":        {"LAB=always"},
		"<kvm> <--out> <out/kvm> <--run> <" + pattern + "> <--lab> <never> <--fail-on> <note>": {"TARGET=kvm", "LAB=never", "RUN=" + pattern},
		"<kvm> <--out> <out/kvm> <--lab-host> <intel> <--require> <all> <--fail-on> <note>":    {"LAB_HOST=intel"},
		"<mshv> <--out> <a b/mshv> <--require> <core> <--fail-on> <major>":                     {"TARGET=mshv", "OUT=a b", "REQUIRE=core", "FAIL_ON=major"},
		"<exec:b> <--out> <out/exec-b> <--vmm-path> <v v> <--quick> <--skip> <a b|$> <*>":      {"TARGET=exec:b", "VMM_PATH=v v", "FLAGS=--quick --skip 'a b|$' *"},
		"<exec:./a> <--out> <out/exec-.-a> <--kernel> <k> <--initramfs> <i i>":                 {"TARGET=exec:./a", "KERNEL=k", "INITRAMFS=i i"},
	} {
		h := newHost(t)
		require.NoError(t, errors.Join(os.Mkdir(filepath.Join(h.dir, "bin"), 0o700), os.Symlink(root+"/harness", h.dir+"/harness")))
		h.has("bin/clonecheck", "exit 1")
		for _, tool := range map[string][]string{"LAB=always": {"qemu-system-x86_64"}, "LAB_HOST=intel": {"g++", "patch"}}[variables[0]] {
			h.has(tool, "")
		}
		code, said, log := h.run(append([]string{program, "-C", h.dir, "-f", root + "/Makefile", "-o", "build", "conformance"}, variables...)...)
		assert.Equal(t, "clonecheck <run> <--target> "+want+"\n", log, said)
		assert.NotZero(t, code, "the suite's failure is make's")
	}
}

func TestAction(t *testing.T) {
	for runner, wantsSudo := range map[string]bool{"github-hosted": true, "self-hosted": false} {
		h := newHost(t)
		// The run fails, and leaves a summary in the folder that its last argument names.
		h.has("built", `for out; do :; done; mkdir "$out"; echo faults >"$out/summary.md"; exit 1`)
		h.has("go", `until [ "$1" = -o ]; do shift; done; mkdir "${2%/*}"; cp "$PATH/built" "$2"`)
		h.has("sudo", "exit 1")
		file := func(name string) string {
			text, _ := os.ReadFile(filepath.Join(h.dir, name))
			return string(text)
		}
		temp := filepath.Join(h.dir, "a b")
		require.NoError(t, os.Mkdir(temp, 0o700))
		h.env = []string{"RUNNER_ENVIRONMENT=" + runner, "RUNNER_TEMP=" + temp, "RUN=the caller's"}
		for _, name := range []string{"GITHUB_PATH", "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"} {
			h.env = append(h.env, name+"="+filepath.Join(h.dir, name))
		}
		code, said, _ := h.run("./action")
		assert.NotZero(t, code)
		assert.Contains(t, said, "needs the input target")

		h.env = append(h.env, "TARGET=firecracker", "VMM_PATH=build/fc", "KNOWN_FAILING=known.txt", "REQUIRE=core", "LAB=never", "FLAGS=--quick # on each commit")
		code, said, log := h.run("./action")
		assert.Equal(t, 1, code, said)
		reports, _ := strings.CutPrefix(strings.TrimSpace(file("GITHUB_OUTPUT")), "reports=")
		assert.Contains(t, log, "<--lab> <never> <--require> <core> <--known-failing> <known.txt> <--vmm-path> <build/fc> <--quick> <--out> <"+reports+">\n")
		assert.NotContains(t, log, "<--run>")
		assert.Equal(t, "faults\n", file("GITHUB_STEP_SUMMARY"))
		assert.FileExists(t, strings.TrimSpace(file("GITHUB_PATH"))+"/clonecheck")
		assert.Equal(t, wantsSudo, strings.Contains(log, "sudo <tee> </etc/udev/rules.d/99-kvm.rules>"), log)
	}
}
