package rootfs

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// saved makes the archive of `docker save`. Pack gives the file of each layer.
func saved(t *testing.T, pack func(i int, layer []byte) []byte, layers ...[]byte) []byte {
	var members, names, digests []string
	for i, layer := range layers {
		names, digests = append(names, fmt.Sprint(i, "/layer.tar")), append(digests, fmt.Sprintf("sha256:%x", sha256.Sum256(layer)))
		members = append(members, names[i]+"="+string(pack(i, layer)))
	}
	config, err := json.Marshal(map[string]any{"os": "linux", "architecture": "amd64", "rootfs": map[string]any{"diff_ids": digests}})
	require.NoError(t, err)
	manifest, err := json.Marshal([]map[string]any{{"Config": "config.json", "Layers": names}})
	require.NoError(t, err)
	return archive(t, append(members, "config.json="+string(config), "manifest.json="+string(manifest))...)
}

func asIs(_ int, layer []byte) []byte { return layer }

func TestLayersApplyAsTheSpecificationSays(t *testing.T) {
	const linked = "ssl/key=k app/certs>/ssl"
	for name, c := range map[string]struct{ lower, upper, want string }{
		"an opaque folder replaces a link":         {linked, "app/certs/= app/certs/.wh..wh..opq= app/certs/new=n", "ssl/key=k app/certs/new=n"},
		"also if it is not listed":                 {linked, "app/certs/new=n app/certs/.wh..wh..opq=", "ssl/key=k app/certs/new=n"},
		"a whiteout in a folder that was a link":   {linked, "app/certs/.wh.key= app/certs/=", "ssl/key=k"},
		"a whiteout behind a link that goes":       {linked, "app/certs/.wh.key= app/.wh.certs=", "ssl/key=k"},
		"a whiteout behind a link that is covered": {linked, "app/certs/.wh.key= app/.wh..wh..opq=", "ssl/key=k"},
		"a whiteout of a link":                     {linked, "app/.wh.certs=", "ssl/key=k"},
		"a whiteout spares its own layer":          {"a/old=1", "a/new=2 .wh.a=", "a/new=2"},
		"an opaque root":                           {"a/old=1", "b=2 .wh..wh..opq=", "b=2"},
		"an opaque folder replaces a file":         {"a=1", "a/= a/.wh..wh..opq= a/b=2", "a/b=2"},
		"a file replaces a folder":                 {"a/b=1", "a=2", "a=2"},
		"folders merge":                            {"a/b=1", "a/= a/c=2", "a/b=1 a/c=2"},
		"a changed name leaves its hard link":      {"a=1 b|a", "a=2", "a=2 b=1"},
		"a removed name leaves its hard link":      {"a=1 b|a", ".wh.a=", "b=1"},
		"a hard link to a lower file":              {"a=1", "b|a a=2", "a=2 b=1"},
		"a file replaces a link, not its target":   {"a=1 b>a", "b=2", "a=1 b=2"},
	} {
		t.Run(name, func(t *testing.T) {
			image := saved(t, asIs, archive(t, strings.Fields(c.lower)...), archive(t, strings.Fields(c.upper)...))
			root, err := OpenImage(t.Context(), "amd64", save(t, image), t.TempDir())
			require.NoError(t, err)
			var got []string
			for name, content := range contents(t, root) {
				got = append(got, name[1:]+"="+content)
			}
			assert.ElementsMatch(t, strings.Fields(c.want), got)
		})
	}
}

func TestEachLayerHasItsOwnCompression(t *testing.T) {
	for compressed := range 2 {
		image := saved(t, func(i int, layer []byte) []byte {
			if i == compressed {
				return inTwoStreams(t, layer)
			}
			return layer
		}, archive(t, "a=1"), archive(t, "b=2"))
		root, err := OpenImage(t.Context(), "amd64", save(t, image), t.TempDir())
		require.NoError(t, err)
		assert.Equal(t, map[string]string{"/a": "1", "/b": "2"}, contents(t, root))
	}
}

func TestALayerIsWholeIfItsDigestSaysSo(t *testing.T) {
	layer := archive(t, "a=1", "b=2")
	root, err := OpenImage(t.Context(), "amd64", save(t, saved(t, asIs, layer[:len(layer)-1024])), t.TempDir())
	require.NoError(t, err)
	assert.Len(t, contents(t, root), 2)

	cut := saved(t, func(_ int, layer []byte) []byte { return layer[:1024] }, layer)
	_, err = OpenImage(t.Context(), "amd64", save(t, cut), t.TempDir())
	assert.ErrorContains(t, err, "layer 1: it is damaged")
}
