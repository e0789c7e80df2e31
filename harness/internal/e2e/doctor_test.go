package e2e_test

import (
	"archive/zip"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/initramfs/kernel"
	"github.com/clonecheck/clonecheck/reports"
)

func TestDoctorWithoutAVMChangesNothing(t *testing.T) {
	found, err := kernel.Find(t.Context(), kernel.Options{Fetch: true})
	require.NoError(t, err)
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	t.Setenv("CLONECHECK_CACHE", dir+"/cache")
	assert.Regexp(t, `ok +guest kernel +Linux `+regexp.QuoteMeta(found.Release), run(t, 0, "doctor", "--no-vm", "--kernel", found.Image))
	assert.Regexp(t, `FIX +guest kernel .*--kernel`, run(t, 3, "doctor", "--kernel", "doctor_test.go"))
	assert.Empty(t, names(t, dir))
}

func TestDoctorRestoresAVMAndPacksAReport(t *testing.T) {
	file := filepath.Join(t.TempDir(), "bug.zip")
	assert.Regexp(t, `ok +a VM on kvm`, run(t, 0, "doctor", "--archive", file, "--with-run", "../../../reports/published/firecracker-lab"))
	archive, err := zip.OpenReader(file)
	require.NoError(t, err)
	defer archive.Close()
	for name, want := range map[string]string{"doctor.txt": "a VM on kvm", "host.txt": "/proc/cpuinfo: flags", "run/report.json": "firecracker"} {
		text, err := fs.ReadFile(archive, name)
		require.NoError(t, err)
		assert.Contains(t, string(text), want)
	}
	assert.Contains(t, run(t, 2, "doctor", "--archive", file), "exists already")
}

func TestAnUnstableTSCIsNamedBeforeAnyBoot(t *testing.T) {
	said := run(t, 3, "run", "--lab", "always", "--lab-cmdline", "tsc=unstable", "--run", "gen/guest-learns", "--out", t.TempDir())
	assert.Contains(t, said, "has marked its TSC unstable")
}

func TestMSHVIsUnavailableWithoutItsDevice(t *testing.T) {
	if _, err := os.Stat("/dev/mshv"); err == nil {
		t.Skip("this host has /dev/mshv")
	}
	t.Chdir(t.TempDir())
	t.Setenv("CLONECHECK_CACHE", "cache")
	const note = "unit-tested against a model, never run on a hypervisor"
	for _, arguments := range [][]string{{"run", "--target", "mshv"}, {"demo", "--target", "mshv"}, {"vm", "boot", "--backend", "mshv"}} {
		assert.Contains(t, run(t, 3, arguments...), note)
	}
	assert.NoDirExists(t, "cache", "no kernel is looked for")
	text, err := os.ReadFile("out/report.json")
	require.NoError(t, err)
	var report reports.Report
	require.NoError(t, json.Unmarshal(text, &report))
	assert.Equal(t, note, report.Target.Note)
	require.NotEmpty(t, report.Cases)
	for _, c := range report.Cases {
		assert.Equal(t, reports.Unavailable, c.Outcome, c.ID)
		assert.Contains(t, c.Reason, "/dev/mshv does not exist")
	}
}
