package restart

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func TestAListIsReadAsPeopleSaveIt(t *testing.T) {
	const clean = "# web\napp.service\ngetty@tty1.service # too\nworkload:notify\napp.service\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	for _, text := range []string{
		clean, "\ufeff" + clean, utf16, strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"),
		"app.service,\u00a0getty@tty1.service\tworkload:notify", "# caf\xe9\n" + clean,
	} {
		var list List
		require.NoError(t, list.Add(text), "%q", text)
		assert.Equal(t, List{Units: []string{"app.service", "getty@tty1.service"}, Workload: true, Notifies: true}, list, "%q", text)
	}
}

func TestWhatIsNoServiceIsNamed(t *testing.T) {
	for _, name := range []string{"app", "app.socket", "getty@.service", "*.service", "../app.service", "Workload"} {
		assert.ErrorContains(t, new(List).Add("ssh.service "+name), `"`+name+`" cannot be restarted`)
	}
}

func FuzzAdd(f *testing.F) {
	f.Add("a.service, workload # b\nc@d.service")
	f.Fuzz(func(t *testing.T, text string) {
		var list, again List
		if list.Add(text) == nil {
			require.NoError(t, again.Add(strings.Join(list.Units, ",")))
			assert.Equal(t, list.Units, again.Units)
		}
	})
}
