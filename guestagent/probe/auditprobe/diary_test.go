package auditprobe

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// event is as fanotify(7) describes it.
func event(mask uint64, pid int32, name string) []byte {
	const folder = "folder-1"
	info := slices.Concat([]byte{unix.FAN_EVENT_INFO_TYPE_DFID_NAME, 0, 0, 0}, make([]byte, 8),
		binary.NativeEndian.AppendUint32(nil, uint32(len(folder))), []byte{1, 0, 0, 0}, []byte(folder+name), make([]byte, 4-len(name)%4))
	head, _ := binary.Append(nil, binary.NativeEndian, unix.FanotifyEventMetadata{Event_len: uint32(24 + len(info)), Mask: mask, Pid: pid})
	return append(head, info...)
}

func TestTheDiaryJoinsEventsAndLeavesOutItsOwn(t *testing.T) {
	d := &diary{seen: map[handle]map[string]uint64{}}
	require.NoError(t, d.record(slices.Concat(
		event(unix.FAN_OPEN, 7, "a"), event(unix.FAN_OPEN, 2, "own"), event(unix.FAN_MODIFY, 8, "a")), 2))
	assert.Equal(t, map[handle]map[string]uint64{{1, "folder-1"}: {"a": unix.FAN_OPEN | unix.FAN_MODIFY}}, d.seen)

	overflow, _ := binary.Append(nil, binary.NativeEndian, unix.FanotifyEventMetadata{Event_len: 24, Mask: unix.FAN_Q_OVERFLOW})
	require.ErrorContains(t, d.record(overflow, 2), "lost events")
	assert.ErrorContains(t, d.record(append(overflow, event(unix.FAN_OPEN, 7, "a")...), 2), "lost events")
}

func TestWhatIsMountedInTheKernelsViewsIsNotWalked(t *testing.T) {
	assert.True(t, isInKernelView("/sys/kernel/tracing/absent"))
	assert.False(t, isInKernelView(t.TempDir()))
}

func FuzzDiary(f *testing.F) {
	f.Add(event(unix.FAN_OPEN, 7, "a"))
	f.Fuzz(func(t *testing.T, events []byte) {
		d := &diary{seen: map[handle]map[string]uint64{}}
		if d.record(events, -1) == nil && len(events) > 0 {
			assert.GreaterOrEqual(t, len(events), 44)
		}
	})
}
