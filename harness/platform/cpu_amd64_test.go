package platform

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/clonecheck/clonecheck/reports"
)

func TestBareMetalNeedsProof(t *testing.T) {
	environment := func(p Platform, cpu string, flags ...string) reports.Environment {
		p.CPU, p.Flags = cpu, flags
		return p.withCPU().Environment
	}
	undeclared := Platform{Host: reports.Host{Environment: reports.Virtualized}}
	assert.Equal(t, reports.BareMetal, environment(undeclared, "EPYC", "xsave"))
	assert.Equal(t, reports.Virtualized, environment(undeclared, "EPYC", "xsave", "hypervisor"))
	assert.Equal(t, reports.Virtualized, environment(undeclared, "unknown"))
	assert.Equal(t, reports.Emulated, environment(undeclared, "QEMU TCG CPU version 2.5+", "xsave"))
	assert.Equal(t, reports.Emulated, environment(undeclared.OnTCG(), "EPYC", "xsave"))
}

func TestNoVMMIsBlamedForAnEmulatedCPUWithoutXSAVE(t *testing.T) {
	assert.True(t, Platform{Flags: []string{"svm"}}.OnTCG().withCPU().Has(HidesXSAVE))
	assert.False(t, Platform{Flags: []string{"svm", "xsave"}}.OnTCG().withCPU().Has(HidesXSAVE))
}
