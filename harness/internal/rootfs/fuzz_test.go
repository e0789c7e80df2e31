package rootfs

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/initramfs/filetree"
)

// FuzzManifests answers every name with the same text, so that each document also refers to itself.
func FuzzManifests(f *testing.F) {
	const digest = `"digest":"sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"`
	f.Add(`[{"Config":"c","Layers":["l"]}]`)
	for _, kind := range []string{"index", "manifest"} {
		f.Add(`{"imageLayoutVersion":"1","os":"linux","architecture":"amd64","config":{` + digest + `},` +
			`"manifests":[{"mediaType":"application/vnd.oci.image.` + kind + `.v1+json",` + digest + `}]}`)
	}
	f.Fuzz(func(t *testing.T, text string) {
		found, err := findImage("amd64", func(string) (*filetree.Node, error) {
			return &filetree.Node{Mode: unix.S_IFREG, Data: []byte(text)}, nil
		})
		if err == nil {
			assert.Equal(t, "linux/amd64", found.config.OS+"/"+found.config.Architecture)
		}
	})
}
