package qemu

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/clonecheck/clonecheck/harness/platform"
)

func TestACPUAddsAFeatureInEachOfQEMUsSpellings(t *testing.T) {
	for cpu, want := range map[string]bool{
		"max": false, "max,-avx2": false, X86{}.OtherCPU("max", platform.LesserModel): false,
		"max,+avx512f": true, "max,-avx2,avx512f=on": true, "max,avx512f": true,
	} {
		assert.Equal(t, want, addsFeature().MatchString(cpu), cpu)
	}
}
