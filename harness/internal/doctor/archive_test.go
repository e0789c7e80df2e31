package doctor_test

import (
	"archive/zip"
	"bytes"
	"io/fs"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/internal/doctor"
)

func TestTheArchiveDescribesTheHostAndHoldsNoSecret(t *testing.T) {
	root := fstest.MapFS{}
	for name, text := range map[string]string{
		"proc/cmdline":                           "root=UUID=secret ds=nocloud;s=http://secret/?tsc=secret tsc=unstable token=secret kvm_intel.nested=1\n",
		"proc/cpuinfo":                           "model name\t: Xeon\nserial\t: secret\n\nmodel name\t: Xeon\n",
		"etc/os-release":                         "PRETTY_NAME=\"Fedora\"\nIMAGE_ID=secret\n",
		"etc/machine-id":                         "secret",
		"sys/module/kvm_intel/parameters/nested": "Y\n",
	} {
		root[name] = &fstest.MapFile{Data: []byte(text)}
	}
	archive := doctor.Archive{"doctor.txt": []byte("ok cache /home/secret/.cache, /home/secret: in /home/secret. Not /home/secrets or /home/secret.d, but /home/secret")}
	archive.AddHost(root)
	var packed bytes.Buffer
	require.NoError(t, archive.Write(&packed, "/home/secret/"))

	files, err := zip.NewReader(bytes.NewReader(packed.Bytes()), int64(packed.Len()))
	require.NoError(t, err)
	said, err := fs.ReadFile(files, "doctor.txt")
	require.NoError(t, err)
	assert.Equal(t, "ok cache ~/.cache, ~: in ~. Not /home/secrets or /home/secret.d, but ~", string(said))
	host, err := fs.ReadFile(files, "host.txt")
	require.NoError(t, err)
	_, facts, _ := bytes.Cut(host, []byte("\n"))
	assert.Equal(t, `/proc/cpuinfo: model name	: Xeon
/proc/cmdline: tsc=unstable
/proc/cmdline: kvm_intel.nested=1
/etc/os-release: PRETTY_NAME="Fedora"
/sys/module/kvm_intel/parameters/nested: Y
`, string(facts))
}
