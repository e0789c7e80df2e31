package setup

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOnlyALongStepShowsProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var said strings.Builder
		s := &Setup{options: Options{Progress: &said}}
		for step, takes := range map[string]time.Duration{"blinking": 9 * time.Second, "booting": 150 * time.Second} {
			done := s.Busy(step)
			time.Sleep(takes)
			done()
		}
		time.Sleep(time.Hour)
		assert.Equal(t, "Still booting (10s).\nStill booting (20s).\nStill booting (40s).\nStill booting (1m20s).\nStill booting (2m20s).\n", said.String())
	})
}
