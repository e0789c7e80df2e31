package probe

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/guestagent/internal/kmsg"
)

func TestATalkativeKernelHidesNoMessage(t *testing.T) {
	var records []kmsg.Record
	var want []string
	for i := range 3000 {
		want = append(want, fmt.Sprint(i, strings.Repeat("<", 100)))
		records = append(records, kmsg.Record{Text: want[i]})
	}
	const from = 600
	var got []string
	for from+len(got) < len(records) {
		page := logPage(records, from+len(got))
		require.NotEmpty(t, page.Lines)
		assert.Equal(t, len(records), page.End)
		reply, err := json.Marshal(page)
		require.NoError(t, err)
		assert.Less(t, len(reply), maxMessageBytes)
		got = append(got, page.Lines...)
	}
	assert.Equal(t, want[from:], got)
	assert.Empty(t, logPage(records, len(records)+1).Lines)
}
