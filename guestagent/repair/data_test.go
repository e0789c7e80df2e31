package repair

import (
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

func withData(t *testing.T, token string) Event {
	usual := dataParent
	dataParent = t.TempDir()
	t.Cleanup(func() {
		left, err := os.ReadDir(dataParent)
		assert.NoError(t, err)
		assert.Empty(t, left)
		dataParent = usual
	})
	return Event{Kind: PostRestore, Data: protocol.Data{"token": []byte(token), "kept": []byte("mine")}}
}

func TestProgramsGetTheDataInFilesThatDoNotOutliveThem(t *testing.T) {
	dir, log := hookDir(t, map[string]string{
		"a": `cd "$CLONECHECK_DATA"; stat -c %a . token; od -An -c token; env | grep -c hunter; ln kept "$LOG.kept"`,
	})
	require.NoError(t, DirectoryHook(dir)(t.Context(), withData(t, "hunter\x00\n")))
	assert.Equal(t, `700 600 h u n t e r \0 \n 0`, log())
	kept, err := os.ReadFile(os.Getenv("LOG") + ".kept")
	require.NoError(t, err)
	assert.Equal(t, "mine", string(kept))
}

func TestTheDataIsOverwrittenBeforeItIsRemoved(t *testing.T) {
	dir, remove, err := layData(withData(t, "hunter2").Data)
	require.NoError(t, err)
	file, err := os.Open(dir + "/token")
	require.NoError(t, err)
	defer file.Close()
	require.NoError(t, remove())
	left := []byte("unread!")
	_, err = file.Read(left)
	require.NoError(t, err)
	assert.Equal(t, make([]byte, 7), left)
}

func TestAFailedProgramsErrorHoldsNoData(t *testing.T) {
	dir, _ := hookDir(t, map[string]string{"a": `echo "$(cat "$CLONECHECK_DATA/token") was refused" >&2; exit 1`})
	err := DirectoryHook(dir)(t.Context(), withData(t, strings.Repeat("0123456789", 40)))
	require.Error(t, err)
	assert.Regexp(t, `ends with "\*+ was refused"$`, err.Error())
}

func TestProgramsGetEachNIC(t *testing.T) {
	dir, log := hookDir(t, map[string]string{
		"a": `echo "$CLONECHECK_NICS|$CLONECHECK_MAC|$CLONECHECK_ADDRESSES|$CLONECHECK_GATEWAYS_0|$CLONECHECK_MAC_1|$CLONECHECK_DNS_1|$CLONECHECK_AS_ITSELF"`,
	})
	router := []netip.Addr{netip.MustParseAddr("10.0.0.1")}
	require.NoError(t, DirectoryHook(dir)(t.Context(), Event{Kind: PostRestore, NICs: []protocol.NIC{
		{Name: "eth0", MAC: protocol.MAC{2}, Addresses: []netip.Prefix{netip.MustParsePrefix("10.0.0.7/24"), netip.MustParsePrefix("fd00::7/64")}, Gateways: router},
		{Name: "eth1", MAC: protocol.MAC{6}, DNS: router},
	}}))
	require.NoError(t, DirectoryHook(dir)(t.Context(), Event{Kind: PostResume, Woken: true}))
	assert.Equal(t, "eth0 eth1|02:00:00:00:00:00|10.0.0.7/24 fd00::7/64|10.0.0.1|06:00:00:00:00:00|10.0.0.1| ||||||1", log())
}

func TestNotesGiveWayToTheRestOfAnAcknowledgement(t *testing.T) {
	ctx, notes := withNotes(t.Context())
	ack := protocol.Message{Steps: []protocol.StepResult{{Step: protocol.StepIdentity}, {Step: protocol.StepHooks}}}
	for range maxNotes {
		Note(ctx, protocol.StepIdentity, strings.Repeat("\x01", 300))
		Note(ctx, protocol.StepHooks, strings.Repeat("\x01", 300))
	}
	notes.addTo(&ack)
	assert.True(t, ack.Fits())
	assert.Equal(t, "and 3 more", ack.Steps[1].Notes[3])
}
