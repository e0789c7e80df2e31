package e2e_test

import (
	"bytes"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/reports"
)

func TestWrongUsageGetsOneMessageAndKeepsTheLastReport(t *testing.T) {
	s := newSite(t)
	s.write("text", "Not a kernel, and no archive either.\n")
	target := s.adapter(refuseBoot)
	s.start("--target", target, "--run", first).wait()
	last := contents(t, s.out)
	require.Contains(t, last, "junit.xml")
	for name, test := range map[string]struct{ arguments, words []string }{
		"missing kernel":           {[]string{"--kernel", "absent"}, []string{"absent does not exist", "give --kernel"}},
		"wrong kernel":             {[]string{"--kernel", "text"}, []string{"not an x86-64 Linux kernel", "give --kernel"}},
		"program as kernel":        {[]string{"--kernel", "/bin/sh"}, []string{"not an x86-64 Linux kernel", "give --kernel"}},
		"folder as kernel":         {[]string{"--kernel", "."}, []string{"is a folder"}},
		"missing initramfs":        {[]string{"--initramfs", "absent"}, []string{"--initramfs", "absent"}},
		"wrong initramfs":          {[]string{"--initramfs", "text"}, []string{"--initramfs", "text"}},
		"missing agent":            {[]string{"--agent", "absent"}, []string{"--agent", "absent"}},
		"no match":                 {[]string{"--run", "no-such-case"}, []string{"matches no case", "clonecheck list"}},
		"bad pattern":              {[]string{"--run", "("}, []string{"not a regular expression"}},
		"bad requirement":          {[]string{"--require", "GEN-99"}, []string{"GEN-99", "clonecheck list"}},
		"bad repeat":               {[]string{"--repeat", "0"}, []string{"use 1 to"}},
		"bad lab":                  {[]string{"--lab", "maybe"}, []string{"auto, always or never"}},
		"unknown target":           {[]string{"--target", "xen"}, []string{"exec:PATH"}},
		"missing adapter":          {[]string{"--target", "exec:./absent"}, []string{"must name an executable adapter"}},
		"bad shard":                {[]string{"--shard", "3/2"}, []string{"--shard"}},
		"bad lab CPU":              {[]string{"--lab", "always", "--lab-cpu", "mxa"}, []string{"--lab-cpu", "mxa"}},
		"bad lab host":             {[]string{"--lab-host", "arm"}, []string{"--lab-host", "amd or intel"}},
		"a lab host without a lab": {[]string{"--lab-host", "intel", "--lab", "never"}, []string{"--lab-host", "never"}},
		"QEMU's CPU on Intel":      {[]string{"--lab-host", "intel", "--lab-cpu", "max,-avx2"}, []string{"--lab-cpu", "-avx2", "count="}},
		"too little memory":        {[]string{"--memory", "64"}, []string{"do not fit", "--memory at least"}},
		"first of two lists":       {[]string{"--require", "GEN-99", "--require", "GEN-1"}, []string{"GEN-99"}},
		"first of two carried":     {[]string{"--lab", "always", "--lab-carry", "absent", "--lab-carry", "text"}, []string{"--lab-carry", "absent"}},
		"bad settings":             {[]string{"--target", "qemu", "--vmm-config", "text"}, []string{"--vmm-config", "text"}},
		"missing list":             {[]string{"--known-failing", "absent"}, []string{"absent"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := *s
			s.T = t
			s.start(append([]string{"--target", target}, test.arguments...)...).refuses(2, test.words...)
			assert.Equal(t, last, contents(t, s.out))
			assert.Empty(t, s.scratch())
		})
	}
}

func TestAKernelWithoutADriver(t *testing.T) {
	s := newSite(t)
	image, err := os.ReadFile(guestKernel.ELF)
	require.NoError(t, err)
	// With the configuration inside it hidden, the one beside it counts.
	path := s.write("k/vmlinux", string(bytes.ReplaceAll(image, []byte("IKCFG_ST"), []byte("IKCFG_NO"))))
	config := ""
	for _, option := range []string{
		"X86_64", "BLK_DEV_INITRD", "DEVTMPFS", "SERIAL_8250_CONSOLE", "ACPI", "VIRTIO_MMIO", "VIRTIO_VSOCKETS", "X86_MSR",
		"X86_CPUID", "DEVMEM", "CGROUPS", "SECCOMP_FILTER",
	} {
		config += "CONFIG_" + option + "=y\n"
	}
	s.write("k/config", config)
	s.start("--lab", "always", "--kernel", path).refuses(2, "CONFIG_VMGENID", "--kernel")
}

func TestAnUnusableKVMNeverTurnsToTheLab(t *testing.T) {
	const emptyDev = "mount -t tmpfs none /dev; touch /dev/null"
	for name, test := range map[string]struct{ script, lab, fix string }{
		// In a user namespace that maps nobody, root's privilege is gone.
		"no permission": {emptyDev + ` /dev/kvm; chmod 0 /dev/kvm; set -- unshare -U "$@"`, "auto", "usermod -aG kvm"},
		"not KVM":       {emptyDev + " /dev/kvm", "auto", "not a KVM device"},
		"absent":        {emptyDev, "never", "--lab auto would use"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.withMounts(test.script)
			s.start("--lab", test.lab).refuses(3, "/dev/kvm", test.fix)
			for _, c := range s.report().Cases {
				assert.Equal(t, reports.Unavailable, c.Outcome, c.ID)
			}
		})
	}
}

func TestTheLabWithoutQEMU(t *testing.T) {
	s := newSite(t)
	s.env = []string{"PATH=" + s.dir}
	s.start("--lab", "always", "--run", first).refuses(2, "qemu-system-x86_64", "install")
}

func TestAnUnwritableOutput(t *testing.T) {
	s := newSite(t)
	s.start("--out", s.write("file", "")+"/out").refuses(2, "cannot write to the output folder", "Give --out")
	s.withMounts("mkdir out; mount -t tmpfs -o ro none out")
	s.start().refuses(2, "read-only file system", "Give --out")
}

func TestAFullDiskIsNotBlamedOnTheVMM(t *testing.T) {
	const fill = `cat /dev/zero >"$TMPDIR/filler" 2>/dev/null; ` + refuseBoot
	for name, test := range map[string]struct{ script, boot, cause, fix string }{
		"output":         {"mkdir out; mount -t tmpfs -o size=4k none out", refuseBoot, "no space left", "Give --out"},
		"scratch":        {"mount -t tmpfs -o size=1m none tmp", refuseBoot, "no space left", "TMPDIR"},
		"during the run": {"mount -t tmpfs -o size=128m none tmp", fill, "is full", "TMPDIR"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.withMounts(test.script)
			s.start("--target", s.adapter(test.boot), "--run", first).refuses(2, test.cause, test.fix)
		})
	}
}

func TestOtherSystemsGetOnlyTheMessage(t *testing.T) {
	for _, system := range [][]string{{"GOOS=darwin", "GOARCH=amd64"}, {"GOOS=linux", "GOARCH=riscv64"}} {
		// Compiling the standard library for each would take minutes.
		list := exec.CommandContext(t.Context(), "go", "list", "-buildvcs=false", "-f", "{{.GoFiles}} {{.Imports}}", mainPackage)
		list.Env = append(os.Environ(), system...)
		listed, err := list.CombinedOutput()
		require.NoError(t, err, "%s", listed)
		assert.Equal(t, "[main_other.go] [fmt os runtime]\n", string(listed))
	}
	said, err := exec.CommandContext(t.Context(), "go", "run", "../../cmd/clonecheck/main_other.go").CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(said), "runs on Linux on x86-64 and arm64 only")
	assert.Contains(t, string(said), "exit status 3")
}
