package reports

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func TestExitCode(t *testing.T) {
	for _, test := range []struct {
		outcomes, require, known string
		code                     int
		reason                   string
	}{
		{"pass unavailable unsupported skipped", "", "", 0, ""},
		{"pass fail", "", "", 1, "r/1 failed"},
		{"fail error", "", "", 2, "r/1 ended in an error"},
		{"pass ?", "", "", 2, "r/1 ended in an error"},
		{"unavailable skipped", "R-1", "", 3, "r/0 is unavailable"},
		{"unsupported", "", "", 3, "r/0 is unsupported"},
		{"skipped", "", "", 3, "no case ran"},
		{"", "", "", 3, "no case ran"},
		{"pass unavailable?", "r-1", "", 0, ""},
		{"pass unavailable", "R-1", "", 1, "R-1 is required, but its outcome is partial"},
		{"pass", "R-9", "", 2, "R-9 is required, but is no requirement"},
		{"pass fail", "R-1", "R/1", 0, ""},
		{"pass fail", "R-1", "r-1", 0, ""},
		{"fail fail", "", "r/0", 1, "r/1 failed"},
		{"fail unavailable", "R-1", "R-1", 1, "R-1 is required"},
		{"pass error", "", "r/1 R-1", 2, "r/1 ended in an error"},
		{"pass", "", "r/0", 1, "r/0 is stale"},
		{"pass unsupported", "", "r/1", 0, ""},
		{"pass unavailable?", "", "R-1", 1, "R-1 is stale"},
		{"pass", "", "r/7", 1, "r/7 names no case"},
		{"pass skipped", "", "r/1 R-1", 0, ""},
		{"pass unavailable", "", "r/1 R-1", 0, ""},
	} {
		r := withOutcomes(test.outcomes)
		code, reasons := r.ExitCode(Policy{Require: strings.Fields(test.require), KnownFailing: strings.Fields(test.known)})
		assert.Equal(t, test.code, code, "%+v", test)
		assert.Equal(t, code == 0, len(reasons) == 0, "%+v: %v", test, reasons)
		assert.Contains(t, strings.Join(reasons, "\n"), test.reason)
		assert.Equal(t, withOutcomes(test.outcomes), r, "a policy changes only the exit code")
	}
}

func TestAListedRequirementDoesNotExcuseARequiredOne(t *testing.T) {
	r := withOutcomes("fail")
	r.Requirements = append(r.Requirements, Requirement{ID: "R-2"})
	r.Cases[0].Requirements = []string{"R-1", "R-2"}
	code, reasons := r.ExitCode(Policy{Require: []string{"R-2"}, KnownFailing: []string{"R-1"}})
	assert.Equal(t, 1, code)
	assert.Equal(t, []string{"r/0 failed R-2", "R-2 is required, but its outcome is fail"}, reasons)
}

func saved(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "input")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestReadKnownFailing(t *testing.T) {
	lists := []string{
		"gen/fresh-id\nCLK-1",
		"\ufeff# why\r\n\r\n  gen/fresh-id  # flaky, see REP-1\r\n\tCLK-1\r\n",
		"gen/fresh-id\rCLK-1\r",
		"# caf\xe9\n- \"gen/fresh-id\" // later\n* `CLK\u20131`\u00a0\u200b\n",
		"gen/fresh-id, CLK-1;\n",
	}
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		list, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String("gen/fresh-id\r\nCLK-1\r\n")
		require.NoError(t, err)
		lists = append(lists, list)
		_, err = ReadKnownFailing(saved(t, list[2:]))
		require.ErrorContains(t, err, "UTF-16 with a byte order mark")
	}
	for _, list := range lists {
		ids, err := ReadKnownFailing(saved(t, list))
		require.NoError(t, err, "%q", list)
		assert.Equal(t, []string{"gen/fresh-id", "CLK-1"}, ids, "%q", list)
	}

	ids, err := ReadKnownFailing(saved(t, ""))
	require.NoError(t, err)
	assert.Empty(t, ids)
	_, err = ReadKnownFailing(saved(t, "GEN-1\r\nCLK-1 flaky\r\n"))
	require.ErrorContains(t, err, `line 2: "flaky" is not a case or requirement ID`)
	_, err = ReadKnownFailing(saved(t, strings.Repeat("#", maxListSize+1)))
	require.ErrorContains(t, err, "too large")
	_, err = ReadKnownFailing(filepath.Join(t.TempDir(), "absent"))
	require.ErrorIs(t, err, os.ErrNotExist)
}

func FuzzAKnownFailingListHoldsOnlyIDs(f *testing.F) {
	f.Add("\ufeff- gen/fresh-id, 'CLK-1' # why\r\n")
	f.Fuzz(func(t *testing.T, list string) {
		ids, err := ReadKnownFailing(saved(t, list))
		if err != nil {
			return
		}
		again, err := ReadKnownFailing(saved(t, strings.Join(ids, "\n")))
		require.NoError(t, err)
		assert.Equal(t, ids, again)
	})
}
