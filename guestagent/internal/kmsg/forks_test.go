package kmsg

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const forkRecord = "5,301,2500000,-;random: crng reseeded due to virtual machine fork\n"

func TestForksRemembersAForkAndAnOverrunUntilTheNextMark(t *testing.T) {
	seekable, err := os.Open(os.DevNull)
	require.NoError(t, err)
	defer seekable.Close()
	// An empty record stands for an overrun.
	var records []string
	forks := WatchForks(&Log{fd: int(seekable.Fd()), read: func(_ int, buffer []byte) (int, error) {
		if len(records) == 0 {
			return 0, unix.EAGAIN
		}
		record := records[0]
		if records = records[1:]; record == "" {
			return 0, unix.EPIPE
		}
		return copy(buffer, record), nil
	}})
	seen := func(logged ...string) [2]bool {
		records = logged
		forked, missed, err := forks.Seen(0)
		require.NoError(t, err)
		return [2]bool{forked, missed}
	}
	assert.Equal(t, [2]bool{false, false}, seen("6,1,1,-;other\n", "1"+forkRecord))
	assert.Equal(t, [2]bool{false, true}, seen("", "6,9,9,-;other\n"))
	assert.Equal(t, [2]bool{true, true}, seen(forkRecord))
	assert.Equal(t, [2]bool{true, true}, seen())
	require.NoError(t, forks.Mark())
	assert.Equal(t, [2]bool{false, false}, seen())
}

func FuzzParse(f *testing.F) {
	f.Add(forkRecord)
	f.Fuzz(func(t *testing.T, raw string) {
		if record, ok := parse(raw); ok {
			assert.Contains(t, raw, record.Text)
			assert.NotContains(t, record.Text, "\n")
		}
	})
}
