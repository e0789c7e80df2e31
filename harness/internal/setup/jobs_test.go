package setup

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestJobs(t *testing.T) {
	const gib = 1024
	hardware, emulated := jobNeeds{memoryMiB: 4 * gib}, jobNeeds{memoryMiB: 4 * gib, emulated: true}
	for name, test := range map[string]struct {
		cpus, quota, memoryMiB, asked int
		needs                         jobNeeds
		want                          int
	}{
		"one CPU":                    {1, 1, gib, 0, hardware, 1},
		"a hosted runner":            {4, 4, 16 * gib, 0, hardware, 1},
		"a workstation":              {16, 16, 64 * gib, 0, hardware, 4},
		"a large server":             {192, 192, 768 * gib, 0, hardware, 8},
		"a container's quota":        {64, 8, 256 * gib, 0, hardware, 2},
		"little memory":              {16, 16, 12 * gib, 0, emulated, 3},
		"two labs":                   {2, 2, 6 * gib, 0, emulated, 2},
		"a third party's adapter":    {16, 16, 64 * gib, 0, jobNeeds{exclusive: true}, 1},
		"the same, when asked":       {16, 16, 64 * gib, 8, jobNeeds{exclusive: true}, 8},
		"no vCPUs side by side":      {4, 4, 16 * gib, 3, hardware, 0},
		"more emulators than CPUs":   {2, 2, 16 * gib, 3, emulated, 0},
		"a negative number":          {2, 2, 16 * gib, -1, emulated, 0},
		"one job on one CPU, as set": {1, 1, gib, 1, hardware, 1},
	} {
		jobs, err := capacity{make([]int, test.cpus), test.quota, test.memoryMiB}.jobs(test.asked, test.needs)
		assert.Equal(t, test.want, jobs, name)
		assert.Equal(t, test.want == 0, err != nil, name)
	}
}

func TestWorkersShareNoCPU(t *testing.T) {
	c := capacity{cpus: []int{0, 4, 1, 5, 2, 6, 3}}
	assert.Equal(t, [][]int{{0, 4}, {1, 5}, {2, 6}}, [][]int{c.share(0, 3), c.share(1, 3), c.share(2, 3)})
}

func TestHostCapacity(t *testing.T) {
	c, err := hostCapacity()
	require.NoError(t, err)
	assert.Len(t, c.cpus, runtime.NumCPU())
	assert.Greater(t, c.memoryMiB, 256)
}
