package genid

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// compile has ACPICA's compiler turn a definition block's body into AML.
func compile(t *testing.T, body string) []byte {
	dir := t.TempDir()
	source := `DefinitionBlock ("", "SSDT", 2, "TEST", "TEST", 1) { ` + body + " }"
	require.NoError(t, os.WriteFile(filepath.Join(dir, "t.asl"), []byte(source), 0o600))
	// Some VMMs use hardware IDs that the compiler objects to.
	iasl := exec.CommandContext(t.Context(), "iasl", "-f", "t.asl")
	iasl.Dir = dir
	said, _ := iasl.CombinedOutput()
	table, err := os.ReadFile(filepath.Join(dir, "t.aml"))
	require.NoError(t, err, "iasl, from acpica-tools, said: %s", said)
	return table
}

func TestFindAddress(t *testing.T) {
	const named = `Name (_HID, "TEST0001") Name (_CID, "VM_Gen_Counter") `
	const other = `Device (\_SB.OTHR) { Name (_HID, "TEST0002") Name (ADDR, Package () { 0x5000, 0 }) } `
	device := func(body string) string { return `Device (\_SB.VGEN) { ` + body + " }" }
	qemu := func(page string) string {
		return "Name (VGIA, " + page + ") " + device(`Name (_HID, "QEMUVGID") Name (_CID, "VM_Gen_Counter")
			Method (ADDR) { Local0 = Package (2) {} Local0[0] = VGIA + 0x28 Local0[1] = 0 Return (Local0) }`)
	}
	for name, test := range map[string]struct {
		body    string
		address uint64
		err     string
	}{
		"in-tree": {body: device(`Name (_HID, "CLCK0001") Name (_CID, Package () { "VMGENCTR", "VM_Gen_Counter" })
			Name (ADDR, Package () { 0x9f000, 0 })`), address: 0x9f000},
		"Firecracker": {body: device(`Name (_HID, "FCVMGID") Name (_CID, "VM_Gen_Counter") Name (_DDN, "VM_Gen_Counter")
			Name (ADDR, Package () { 0xdfff0, 0 })`), address: 0xdfff0},
		"QEMU":                  {body: qemu("0x7ffff000"), address: 0x7ffff028},
		"QEMU without firmware": {body: qemu("0"), err: "not a package of two constants"},
		"above 4 GiB":           {body: device(named + "Name (ADDR, Package () { 0x1000, 1 })"), address: 1<<32 | 0x1000},
		"address first":         {body: device("Name (ADDR, Package () { 0x10, 0x20 }) " + named), address: 0x20<<32 | 0x10},
		"after another device":  {body: other + device(named+"Name (ADDR, Package () { 0x6000, 0 })"), address: 0x6000},
		"only another device":   {body: other, err: ErrNoDevice.Error()},
		"zero":                  {body: device(named + "Name (ADDR, Package () { 0, 0 })"), err: "not a package of two constants"},
		"three parts":           {body: device(named + "Name (ADDR, Package () { 1, 2, 3 })"), err: "not a package of two constants"},
	} {
		t.Run(name, func(t *testing.T) {
			table := compile(t, test.body)
			address, err := findAddress(table)
			if test.err != "" {
				require.ErrorContains(t, err, test.err)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, test.address, address)
			for cut := range table {
				if partial, err := findAddress(table[:cut]); err == nil && name != "after another device" {
					assert.Equal(t, test.address, partial, "cut at %d", cut)
				}
			}
		})
	}
}

func FuzzFindAddress(f *testing.F) {
	for _, seed := range []string{
		"VMGENCTR\x08ADDR\x12\x08\x02\x0c\x00\xf0\x09\x00\x00", "VMGENCTR\x08ADDR\x12\xc0", "VM_Gen_Counter\x08VGIA\x0c\x00\x10\x00\x00",
		"VMGENCTR\x08VGIA\x0e\xd8\xff\xff\xff\xff\xff\xff\xff",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, table []byte) {
		if address, err := findAddress(table); err == nil {
			assert.NotZero(t, address)
		}
	})
}

func TestBadSourcesAreNamed(t *testing.T) {
	for source, want := range map[string]string{"none": ErrNoDevice.Error(), "ports:x": "must be a number", "ports:65536": "must be a number", "pci": "use acpi"} {
		_, err := Open(source)
		assert.ErrorContains(t, err, want)
	}
}
