package e2e_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/reports"
)

func inCheckout(t *testing.T, path string) string {
	path, err := filepath.Abs(filepath.Join("../../..", path))
	require.NoError(t, err)
	return path
}

func (r *running) passes(cases ...string) {
	require.Equal(r, 0, r.wait(), "%s%s", &r.shown, &r.stderr)
	for _, id := range cases {
		assert.Equal(r, reports.Pass, r.result(id).Outcome, id)
	}
	assert.Empty(r, r.scratch())
}

func (s *site) checkAllUnavailable(fix string) {
	require.NotEmpty(s, s.report().Cases)
	for _, c := range s.report().Cases {
		assert.Equal(s, reports.Unavailable, c.Outcome, c.ID)
		assert.Contains(s, c.Reason, fix)
	}
}

func TestAnAbsentVMMIsUnavailable(t *testing.T) {
	for target, fix := range map[string]string{"qemu": "apt-get install", "firecracker": "get a release", "cloud-hypervisor": "get a release", "openvmm": "build it", "crosvm": "build it"} {
		s := newSite(t)
		s.env = []string{"PATH=" + s.dir}
		s.start("--target", target).refuses(3, fix)
		s.checkAllUnavailable(fix)
		s.start("--target", target, "--vmm-path", "./absent").refuses(3, "./absent")
	}
}

func TestAnOldVMMIsUnavailable(t *testing.T) {
	s := newSite(t)
	old := s.write("old", "#!/usr/bin/env sh\necho Firecracker v1.9.1\n")
	s.start("--target", "firecracker", "--vmm-path", old, "--lab", "always").refuses(3, "needs 1.16")
	s.checkAllUnavailable("needs 1.16")
}

func TestWrongUseOfTheVMMFlags(t *testing.T) {
	s := newSite(t)
	s.start("--vmm-path", "/bin/true").refuses(2, "are for --target")
	s.start("--target", "qemu", "--vmm-config", "absent.json").refuses(2, "absent.json")
	s.start("--target", "qemu", "--vmm-config", s.write("typo.json", `{"arg": []}`), "--run", first).refuses(2, "typo.json", `"arg"`)
	s.start("--target", "qemu", "--vmm-config", s.write("bad.json", `{"args": ["-no-such"]}`), "--run", first).refuses(2, first)
	assert.Contains(t, s.result(first).Reason, "-no-such: invalid option")
	s.start("--lab", "always", "--lab-carry", "absent").refuses(2, "--lab-carry", "absent")
}

func TestQEMURestoresClones(t *testing.T) {
	const repaired = "clk/wall-clock"
	s := newSite(t)
	s.start("--target", "qemu", "--run", first+"|"+repaired).passes(first, repaired)
	assert.Equal(t, reports.ByTarget, s.result(first).ProvidedBy)
	assert.Equal(t, reports.ByHarness, s.result(repaired).ProvidedBy)
	assert.Contains(t, []string{"kvm", "tcg"}, s.report().Target.Backend)

	if s.report().Target.Backend != "tcg" {
		return
	}
	// With a nanosecond for each instruction, the guest answers before its kernel has measured the TSC's rate.
	const eachSource = "clk/never-backwards"
	s.start("--target", "qemu", "--vmm-config", s.write("quick.json", `{"args": ["-icount", "shift=0"]}`), "--run", eachSource).passes(eachSource)
	assert.Regexp(t, "^tsc, ", s.result(eachSource).Evidence.Checks[0].What, "the lasting clock source, and not tsc-early")
}

// recorded returns the --target of a script that records the traffic of an adapter, and a check of that record.
func (s *site) recorded(command string) (target string, check func(methods ...string)) {
	target = "exec:" + s.write("recorder", "#!/bin/sh\ntee requests.$$ | "+command+" | tee responses.$$\n")
	return target, func(methods ...string) {
		text, err := os.ReadFile(inCheckout(s.T, "harness/adapter/protocol.schema.json"))
		require.NoError(s, err)
		validate := func(part string, message []byte) {
			schema := new(jsonschema.Schema)
			require.NoError(s, json.Unmarshal(text, schema))
			if part != "" {
				schema = &jsonschema.Schema{Defs: schema.Defs, Ref: part}
			}
			resolved, err := schema.Resolve(nil)
			require.NoError(s, err)
			var value any
			require.NoError(s, json.Unmarshal(message, &value))
			assert.NoError(s, resolved.Validate(value), "%s", message)
		}
		results := map[string]string{"describe": "Description", "restore": "RestoreResult", "status": "Status"}
		answered := map[string]bool{}
		// A case may restart the adapter, so each process has a record of its own.
		records, err := fs.Glob(os.DirFS(s.dir), "requests.*")
		require.NoError(s, err)
		for _, name := range records {
			requests, err := os.ReadFile(filepath.Join(s.dir, name))
			require.NoError(s, err)
			responses, err := os.ReadFile(filepath.Join(s.dir, "responses"+filepath.Ext(name)))
			require.NoError(s, err)
			asked := map[int]string{}
			for line := range strings.Lines(string(requests) + string(responses)) {
				validate("", []byte(line))
				var message struct {
					ID     int
					Method string
					Result json.RawMessage
				}
				require.NoError(s, json.Unmarshal([]byte(line), &message))
				if message.Method != "" {
					asked[message.ID] = message.Method
					continue
				}
				answered[asked[message.ID]] = true
				if result, ok := results[asked[message.ID]]; ok {
					validate("#/$defs/"+result, message.Result)
				}
			}
		}
		for _, method := range methods {
			assert.True(s, answered[method], "no %s was recorded", method)
		}
	}
}

func TestABuiltInAdaptersTrafficMeetsTheSchema(t *testing.T) {
	s := newSite(t)
	target, check := s.recorded(fmt.Sprintf("%q adapter qemu qemu-system-x86_64 '' tcg ''", clonecheck))
	s.start("--target", target, "--run", third).passes(third)
	check("describe", "boot", "snapshot", "restore", "status", "pause", "resume", "destroy")
}

const pythonAdapter = "docs/examples/python-adapter/adapter.py"

func TestThePythonExample(t *testing.T) {
	s := newSite(t)
	target, check := s.recorded(fmt.Sprintf("%q", inCheckout(t, pythonAdapter)))
	s.start("--target", target, "--run", first+"|"+third).passes(first, third)
	check("describe", "boot", "snapshot", "restore", "status", "pause", "resume", "destroy")
}

func TestAttachingToThePythonExample(t *testing.T) {
	s := newSite(t)
	socket := filepath.Join(s.dir, "adapter.sock")
	listening := exec.Command(inCheckout(t, pythonAdapter), socket)
	require.NoError(t, listening.Start())
	t.Cleanup(func() {
		_ = listening.Process.Signal(os.Interrupt)
		_ = listening.Wait()
	})
	require.Eventually(t, func() bool { _, err := os.Stat(socket); return err == nil }, time.Minute, 10*time.Millisecond)
	s.start("--target", "unix:"+socket, "--run", fourth).passes(fourth)
}
