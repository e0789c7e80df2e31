package harness

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

type register string

func (r register) Subject() string { return string(r) }

func TestOneFaultHasTheSameSubjectsInEveryRun(t *testing.T) {
	session := newSession(t)
	for run := range 2 {
		result, _ := session.Run(t.Context(), Case{Requirements: []string{"R-1"}, Run: func(t *T) {
			Equal(t, "held", 1, 1)
			Equal(t, fmt.Sprintf("clone-%d, a target of 3: the lateness on VP %d", run, run), 0, 1+run)
			Equal(t.Concerning("breaks"), fmt.Sprint("breaks in ", run, " bytes"), 0, 1)
			None(t, fmt.Sprint("changes in ", run, " registers"), []register{"MSR 0x174", "DR0", "DR0"})
			None(t, "files left", []string{fmt.Sprint(".partial-", 1234+run)})
			t.Failf("restoring %s failed after %v: %v", fmt.Sprint("clone-", run), time.Duration(run+1)*time.Second/3, errors.New([]string{"EOF", "reset"}[run]))
		}})
		var subjects [][]string
		for _, check := range result.Evidence.Checks {
			subjects = append(subjects, check.Subjects)
		}
		assert.Equal(t, [][]string{
			nil, {"clone-N, a target of 3: the lateness on VP N"}, {"breaks"}, {"MSR 0x174", "DR0"}, {"files left: .partial-N"},
			{"restoring clone-N failed after N: an error"},
		}, subjects)
	}
}
