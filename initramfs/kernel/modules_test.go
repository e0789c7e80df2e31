package kernel

import (
	"debug/elf"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var amd = Driver{Option: "KVM_AMD", Module: "kvm_amd", Purpose: "testing"}

// installed lays a kernel out as its package does, and returns its module folder too.
func installed(t *testing.T, config string) (*Kernel, string) {
	root := t.TempDir()
	image := write(t, vmlinux(""), root, "boot/vmlinux")
	if config != "" {
		write(t, []byte("CONFIG_X86_64=y\n"+config), root, "boot/config-"+testRelease)
	}
	modules := filepath.Join(root, "lib/modules", testRelease)
	require.NoError(t, os.MkdirAll(modules, 0o755))
	return &Kernel{Image: image, ELF: image, Release: testRelease}, modules
}

func TestAnImageMayLieAmongItsModules(t *testing.T) {
	dir := filepath.Join(t.TempDir(), testRelease)
	image := write(t, vmlinux(""), dir, "vmlinuz")
	write(t, nil, dir, "modules.builtin")
	module := write(t, elfFile(elf.EM_X86_64, ""), dir, "kernel/kvm-amd.ko")
	modules, err := (&Kernel{Image: image, ELF: image, Release: testRelease}).Modules(amd)
	require.NoError(t, err)
	assert.Equal(t, []string{module}, modules)
}

func TestModulesFollowModinfoInEveryCompression(t *testing.T) {
	k, dir := installed(t, "CONFIG_KVM_AMD=m\n")
	module := func(name, format, depends string) string {
		data := compress(t, format, elfFile(elf.EM_X86_64, "license=GPL\x00depends="+depends+"\x00"))
		return write(t, data, dir, "kernel", name+".ko."+format)
	}
	want := []string{module("irq-bypass", "gz", ""), module("kvm", "zst", "irq-bypass"), module("kvm-amd", "xz", "kvm,irq_bypass")}
	got, err := k.Modules(amd, amd)
	require.NoError(t, err)
	assert.Equal(t, want, got)

	write(t, []byte("\x28\xb5\x2f\xfdcut"), want[1])
	_, err = k.Modules(amd)
	require.ErrorContains(t, err, "kvm.ko.zst is damaged")
	require.NoError(t, os.Remove(want[1]))
	_, err = k.Modules(amd)
	require.ErrorContains(t, err, "the module kvm,")
}

func TestModulesFollowModulesDep(t *testing.T) {
	k, dir := installed(t, "")
	want := []string{write(t, nil, dir, "a/kvm.ko"), write(t, nil, dir, "a/kvm-amd.ko")}
	write(t, nil, dir, "z/kvm.ko")
	write(t, []byte("a/kvm-amd.ko: a/kvm.ko\na/kvm.ko:\n"), dir, "modules.dep")
	got, err := k.Modules(amd)
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func TestMissingDrivers(t *testing.T) {
	optional := amd
	optional.Optional = true
	for name, test := range map[string]struct {
		config, embedded, builtin string
		need                      Driver
		want                      string
	}{
		"built in":              {config: "CONFIG_KVM_AMD=y\n", need: amd},
		"not set":               {config: "# CONFIG_KVM_AMD is not set\n", need: amd, want: "lacks CONFIG_KVM_AMD"},
		"optional":              {config: "\n", need: optional},
		"module file is absent": {config: "CONFIG_KVM_AMD=m\n", need: amd, want: "install this kernel's modules"},
		"embedded config wins":  {config: "CONFIG_KVM_AMD=y\n", embedded: "CONFIG_KVM=y\n", need: amd, want: "lacks CONFIG_KVM_AMD"},
		"in modules.builtin":    {builtin: "kernel/kvm-amd.ko\n", need: amd},
		"not in either":         {builtin: "kernel/kvm.ko\n", need: amd, want: "lacks CONFIG_KVM_AMD"},
		"nothing is known":      {need: amd},
	} {
		k, dir := installed(t, test.config)
		if test.embedded != "" {
			write(t, vmlinux("IKCFG_ST"+string(compress(t, "gz", []byte(test.embedded)))+"IKCFG_ED"), k.ELF)
		}
		if test.builtin != "" {
			write(t, []byte(test.builtin), dir, "modules.builtin")
		}
		files, err := k.Modules(test.need)
		assert.Empty(t, files, name)
		if test.want == "" {
			require.NoError(t, err, name)
		} else {
			require.ErrorContains(t, err, test.want, name)
		}
	}
}

func TestReferenceConfigHasEveryDriver(t *testing.T) {
	text, err := os.ReadFile("reference.config")
	require.NoError(t, err)
	config := parseConfig(string(text))
	for _, driver := range slices.Concat(GuestDrivers, LabDrivers, IntelLabDrivers) {
		assert.Equal(t, "y", config[driver.Option], driver.Option)
	}
}
