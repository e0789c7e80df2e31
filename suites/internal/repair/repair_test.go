package repair

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestABurstOfIdleThreadsIsNoLeak(t *testing.T) {
	for name, test := range map[string]struct {
		threads []int
		leaks   bool
	}{
		"flat":                      {[]int{9, 9, 9, 9, 9, 9, 9, 9, 9, 9, 9}, false},
		"a few, one at a time":      {[]int{9, 10, 10, 11, 11, 12, 12, 13, 13, 13, 13}, false},
		"bursts on 128 cores":       {[]int{20, 20, 38, 38, 38, 45, 45, 45, 46, 46, 46}, false},
		"one for each clone":        {[]int{9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19}, true},
		"two for every other clone": {[]int{9, 11, 11, 13, 13, 15, 15, 17, 17, 19, 19}, true},
		"a leak beside a burst":     {[]int{9, 10, 11, 12, 30, 30, 30, 30, 31, 32, 33}, true},
	} {
		assert.Equal(t, test.leaks, keepsGrowing(test.threads), name)
	}
}
