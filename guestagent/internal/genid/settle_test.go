package genid

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyAThreadThatMayHaveANotificationIsWaitedFor(t *testing.T) {
	const kernel, user = 0x04208060, 0x00400100
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, test := range []struct {
		name, state string
		flags       int
		awaited     bool
	}{
		{"irq/9-acpi", "R", kernel, true},
		{"irq/24-ACPI:Ged", "D", kernel, true},
		{"irq/9-acpi", "S", kernel, false},
		{"kworker/0:1-events", "R", kernel, true},
		{"kworker/0:1-events", "I", kernel, false},
		{"kworker/0:1+kacpid", "D", kernel, true},
		{"kworker/0:1+events", "R", kernel, true},
		{"kworker/0:1+xfs-sync", "D", kernel, false},
		{"kworker/u4:1+kcryptd", "R", kernel, false},
		{"kswapd0", "R", kernel, false},
		{"acpid", "R", user, false},
	} {
		dir := t.TempDir()
		stat := fmt.Sprintf("7 (%s) %s 2 0 0 0 -1 %d%s\n", test.name, test.state, test.flags, strings.Repeat(" 0", 43))
		require.NoError(t, os.Mkdir(filepath.Join(dir, "7"), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, "7/stat"), []byte(stat), 0o644))
		// This one has ended since the listing.
		require.NoError(t, os.Mkdir(filepath.Join(dir, "8"), 0o755))
		proc, err := procfs.NewFS(dir)
		require.NoError(t, err)
		if err := awaitCarriers(ended, proc); test.awaited {
			assert.ErrorContains(t, err, test.name+" is still at work")
		} else {
			assert.NoError(t, err, test.name)
		}
	}
}
