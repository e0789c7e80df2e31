package targets

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/lab"
)

func resolveWith(t *testing.T, name, settings string) (*Target, error) {
	dir := t.TempDir()
	choice := Choice{Name: name, Lab: lab.Never, VMMPath: filepath.Join(dir, "vmm"), VMMConfig: filepath.Join(dir, "settings.json")}
	require.NoError(t, os.WriteFile(choice.VMMPath, []byte("#!/bin/sh\n"), 0o700))
	require.NoError(t, os.WriteFile(choice.VMMConfig, []byte(settings), 0o600))
	return Resolve(t.Context(), choice)
}

func TestSettingsThatAnAdapterCannotServeAreRefused(t *testing.T) {
	for _, test := range []struct{ name, settings, says string }{
		{"firecracker", `{"requests": {"snapshot/create": {"snapshot_type": "Diff"}}}`, "--mode diff"},
		{"firecracker", `{"requests": {"snapshot/load": {"mem_backend": {"backend_type": "Uffd"}}}}`, "--mode uffd"},
		{"firecracker", `{"requests": {"snapshot/load": {"mem_backend": null}}}`, "must set that itself"},
		{"firecracker", `{"requests": {"snapshot/load": {"resume_vm": true}}}`, "`snapshot/load resume_vm=true`"},
		{"firecracker", `{"requests": {"machine-config": {"huge_pages": "2M"}}}`, "--mode huge-pages"},
		{"firecracker", `{"requests": {"machine-config": {"vcpu_count": 2}}}`, "each case chooses"},
		{"firecracker", `{"requests": {"network-interfaces/eth0": {"host_dev_name": "tap0"}}}`, "only one VM can open a tap device"},
		{"firecracker", `{"args": ["--enable-pci"], "requests": {"snapshot/create": {"snapshot_type": "Full"},
			"snapshot/load": {"track_dirty_pages": true}, "machine-config": {"huge_pages": "None"}, "balloon": {"amount_mib": 0}}}`, ""},
		{"cloud-hypervisor", `{"requests": {"vm.restore": {"memory_restore_mode": "OnDemand"}}}`, "--mode on-demand"},
		{"cloud-hypervisor", `{"requests": {"vm.create": {"disks": [{"path": "/a", "readonly": true}, {"path": "/b"}]}}}`, `"/b"`},
		{"cloud-hypervisor", `{"args": ["-v"], "requests": {"vm.create": {"balloon": {"size": 0}, "memory": {"shared": false}}}}`, ""},
		{"qemu", `{"args": ["-smp", "2"]}`, "`-smp 2`"},
		{"qemu", `{"args": ["-drive", "file=/a"]}`, "make it read-only"},
		{"qemu", `{"args": ["-cpu", "EPYC", "-machine", "smm=off", "-drive", "file=/a,readonly=on"]}`, ""},
		{"crosvm", `{"args": ["--cpus=2"]}`, "`--cpus 2`"},
		{"openvmm", `{"args": ["--restore-snapshot", "/a"]}`, "must set that itself"},
	} {
		if _, err := resolveWith(t, test.name, test.settings); test.says == "" {
			require.NoError(t, err, test.settings)
		} else {
			require.ErrorContains(t, err, test.says, test.settings)
		}
	}
}

func TestAReportHasTheVMMsDigestAndItsSettings(t *testing.T) {
	target, err := resolveWith(t, "firecracker", "\ufeff{\"requests\": {\"entropy\": {}},\r\n \"args\": [\"--id\", \"<a>\"]}\r\n")
	require.NoError(t, err)
	report, err := target.Identified()
	require.NoError(t, err)
	assert.Equal(t, fmt.Sprintf("sha256:%x", sha256.Sum256([]byte("#!/bin/sh\n"))), report.Binary)
	assert.Equal(t, `{"args":["--id","<a>"],"requests":{"entropy":{}}}`, report.Settings) //nolint:testifylint // Equal settings must give equal text.
}
