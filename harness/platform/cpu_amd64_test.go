package platform

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/clonecheck/clonecheck/reports"
)

func TestBareMetalNeedsProof(t *testing.T) {
	environment := func(p Platform, cpu string, flags ...string) reports.Environment {
		p.CPU, p.Flags = cpu, flags
		return p.withCPU("").Environment
	}
	undeclared := Platform{Host: reports.Host{Environment: reports.Virtualized}}
	assert.Equal(t, reports.BareMetal, environment(undeclared, "EPYC", "xsave"))
	assert.Equal(t, reports.Virtualized, environment(undeclared, "EPYC", "xsave", "hypervisor"))
	assert.Equal(t, reports.Virtualized, environment(undeclared, "unknown"))
	assert.Equal(t, reports.Emulated, environment(undeclared, "QEMU TCG CPU version 2.5+", "xsave"))
	assert.Equal(t, reports.Emulated, environment(undeclared.OnTCG(), "EPYC", "xsave"))
}

func TestNoVMMIsBlamedForAnEmulatedCPUWithoutXSAVE(t *testing.T) {
	assert.True(t, Platform{Flags: []string{"svm"}}.OnTCG().withCPU("").Has(HidesXSAVE))
	assert.False(t, Platform{Flags: []string{"svm", "xsave"}}.OnTCG().withCPU("").Has(HidesXSAVE))
}

func TestBochsIsNoHardware(t *testing.T) {
	host := Platform{Host: reports.Host{CPU: "QuadCore Intel Core i7-1065G7, 1300 MHz", Environment: reports.Virtualized}, Flags: []string{"vmx", "xsave"}}
	for _, firmware := range []string{"The Bochs Project\n", "SeaBIOS\nBochs\n"} {
		p := host.withCPU(firmware)
		assert.Equal(t, []any{reports.Emulated, "bochs", HardwareBounds}, []any{p.Environment, p.Emulator, p.Bounds}, firmware)
	}
	assert.Equal(t, reports.BareMetal, host.withCPU("Dell Inc.\nDell Inc.\n").Environment)

	host.Flags = append(host.Flags, "hypervisor")
	assert.Equal(t, reports.Virtualized, host.withCPU("Bochs\nBochs\n").Environment, "an old QEMU on KVM has that name too")
}
