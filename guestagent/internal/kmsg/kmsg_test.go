package kmsg

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParse(t *testing.T) {
	const reseed = "random: crng reseeded due to virtual machine fork"
	record, ok := parse("5,301,2500000,-,caller=T9;" + reseed + "\n SUBSYSTEM=acpi\n")
	require.True(t, ok)
	assert.Equal(t, Record{Time: 2500 * time.Millisecond, Text: reseed}, record)
	assert.True(t, record.IsForkReseed())

	record, ok = parse("5,2,0,-;random: crng init done; a, b\n")
	require.True(t, ok)
	assert.Equal(t, "random: crng init done; a, b", record.Text)
	assert.False(t, record.IsForkReseed())

	const fromUserSpace = "13,302,2500000,-;" + reseed
	for _, raw := range []string{fromUserSpace, "", reseed, "5,1;x", "x,1,1,-;x", "5,1,x,-;x"} {
		_, ok := parse(raw)
		assert.False(t, ok, raw)
	}
}
