package restart

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func saved(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "restart")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestNothingIsDroppedInSilence(t *testing.T) {
	link := filepath.Join(t.TempDir(), "link")
	list, err := ReadFile(link)
	require.NoError(t, err)
	require.Zero(t, list)
	require.NoError(t, os.Symlink("/no/such/list", link))
	for path, want := range map[string]string{
		saved(t, "# web\r\na.service\r\n\r\nnginx\r\n"): `restart: line 4: "nginx" cannot`,
		saved(t, "a\x00.\x00"):                          "NUL bytes",
		link:                                            "a link to /no/such/list",
		t.TempDir():                                     "is a directory",
	} {
		_, err := ReadFile(path)
		require.ErrorContains(t, err, want)
	}
	assert.Error(t, new(List).Add("a.service#b.service"))
}

func TestAListIsReadAsPeopleSaveIt(t *testing.T) {
	const clean = "# web\napp.service\ngetty@tty1.service # too\nworkload:notify\napp.service\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	for _, text := range []string{
		clean, "\ufeff" + clean, utf16, strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"),
		"app.service,\u00a0getty@tty1.service\tworkload:notify", "# caf\xe9\n" + clean,
	} {
		list, err := ReadFile(saved(t, text))
		require.NoError(t, err, "%q", text)
		assert.Equal(t, List{Units: []string{"app.service", "getty@tty1.service"}, Workload: true, Notifies: true}, list, "%q", text)
	}
}

func TestWhatIsNoServiceIsNamed(t *testing.T) {
	for _, name := range []string{"app", "app.socket", "getty@.service", "*.service", "../app.service", "Workload"} {
		assert.ErrorContains(t, new(List).Add("ssh.service "+name), `"`+name+`" cannot be restarted`)
	}
}

func FuzzAdd(f *testing.F) {
	f.Add("a.service, workload\nc@d.service")
	f.Fuzz(func(t *testing.T, text string) {
		var list, again List
		if list.Add(text) == nil {
			require.NoError(t, again.Add(strings.Join(list.Units, ",")))
			assert.Equal(t, list.Units, again.Units)
		}
	})
}
