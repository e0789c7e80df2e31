package acpi

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// walk follows the pointers as a guest does.
func walk(t *testing.T, blob []byte) map[string][]byte {
	require.Equal(t, "RSD PTR ", string(blob[:8]))
	require.Zero(t, sum(blob[:20]))
	require.Zero(t, sum(blob[:36]))
	tables := map[string][]byte{}
	follow := func(pointer []byte) []byte {
		table := blob[le.Uint64(pointer)-Address:]
		table = table[:le.Uint32(table[4:])]
		tables[string(table[:4])] = table
		return table
	}
	for entries := follow(blob[24:])[36:]; len(entries) > 0; entries = entries[8:] {
		follow(entries)
	}
	follow(tables["FACP"][140:])
	return tables
}

func iasl(t *testing.T, dir string, arguments ...string) string {
	command := exec.CommandContext(t.Context(), "iasl", arguments...)
	command.Dir = dir
	output, err := command.CombinedOutput()
	require.NoError(t, err, "iasl is in the package acpica-tools\n%s", output)
	return string(output)
}

func TestTablesWithIASL(t *testing.T) {
	tables := walk(t, Tables(Machine{
		VPs: 255, SleepPort: 0x600, ResetPort: 0x601, SerialPort: 0x3f8, SerialIRQ: 4,
		Virtio: []Virtio{{Name: "VSCK", Address: 0xd0000000, Size: 0x1000, IRQ: 6}}, GenerationAddress: 0x2000a0000, GenerationIRQ: 5,
		VMClockAddress: 0xa1000,
	}))
	for signature, wanted := range map[string][]string{
		"XSDT": {"ACPITableAddress1"},
		"FACP": {
			"HardwareReduced(V5):1", "8042Presentonports60/64(V2):0", "CMOSRTCNotPresent(V5):1",
			"Address:0000000000000600", "Address:0000000000000601",
		},
		"APIC": {"PC-ATCompatibility:0", "LocalApicID:FE", "Address:FEC00000"},
		"DSDT": {
			"Name(_S5,Package(0x02){0x05,Zero})",
			"Name(ADDR,Package(0x02){0x000A0000,0x02})",
			`{"VMGENCTR","VM_Gen_Counter"}`,
			`Interrupt(ResourceConsumer,Edge,ActiveHigh,Exclusive,,,){0x00000005,}})Method(_EVT,1,NotSerialized){Notify(\_SB.VGEN,0x80)Notify(\_SB.VCLK,0x80)}`,
			`Name(_HID,"AMZNC10C")Name(_CID,"VMCLOCK")`, "Memory32Fixed(ReadWrite,0x000A1000,0x00001000,)",
			"Memory32Fixed(ReadWrite,0xD0000000,0x00001000,)Interrupt(ResourceConsumer,Edge,ActiveHigh,Exclusive,,,){0x00000006,}",
			"IO(Decode16,0x03F8,0x03F8,0x01,0x08,)Interrupt(ResourceConsumer,Edge,ActiveHigh,Exclusive,,,){0x00000004,}",
		},
	} {
		t.Run(signature, func(t *testing.T) {
			dir := t.TempDir()
			require.NoError(t, os.WriteFile(filepath.Join(dir, "table.dat"), tables[signature], 0o600))
			assert.NotRegexp(t, "(?i)warning|error|incorrect", iasl(t, dir, "-d", "table.dat"))
			source, err := os.ReadFile(filepath.Join(dir, "table.dsl"))
			require.NoError(t, err)
			assert.NotRegexp(t, "(?i)invalid|incorrect", string(source))
			compact := regexp.MustCompile(`//.*|/\*.*\*/|\s`).ReplaceAllString(string(source), "")
			for _, want := range wanted {
				assert.Contains(t, compact, want)
			}
			assert.Contains(t, iasl(t, dir, "table.dsl"), " 0 Errors, 0 Warnings")
		})
	}
}

func TestPackageLength(t *testing.T) {
	for size, want := range map[int][]byte{62: {0x3f}, 63: {0x41, 0x04}, 4093: {0x4f, 0xff}, 4094: {0x81, 0x00, 0x01}} {
		encoded := sized(nil, []byte(strings.Repeat("x", size)))
		assert.Equal(t, want, encoded[:len(encoded)-size], "%d bytes", size)
	}
}
