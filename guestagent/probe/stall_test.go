package probe

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

const interruptTable = `           CPU0       CPU1
  4:        120          3   IO-APIC   4-edge      ttyS0
 24:          7          0  PCI-MSIX-0000:00:01.0   1-edge      virtio0-rx
LOC:       9000       8000   Local timer interrupts
`

func TestDeviceInterruptsAreSummedOverVPs(t *testing.T) {
	assert.Equal(t, map[string]int{"ttyS0 (IO-APIC)": 123, "virtio0-rx (PCI-MSIX-0000:00:01.0)": 7}, parseDeviceInterrupts(interruptTable))
}

func FuzzDeviceInterrupts(f *testing.F) {
	f.Add(interruptTable)
	f.Fuzz(func(t *testing.T, text string) { assert.NotContains(t, parseDeviceInterrupts(text), "") })
}
