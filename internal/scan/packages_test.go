package scan

import (
	"path"
	"testing"

	"github.com/stretchr/testify/assert"
)

func FuzzInstalled(f *testing.F) {
	f.Add([]byte("F:usr\nR:a\n../b,,\n/c\n"))
	f.Fuzz(func(t *testing.T, content []byte) {
		for _, manifest := range []string{"/a.dist-info/RECORD", "/var/lib/dpkg/info/a.list", "/lib/apk/db/installed"} {
			for _, name := range installed(manifest, content) {
				assert.True(t, path.IsAbs(name), name)
			}
		}
	})
}
