package audit

import (
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/initramfs/filetree"
	"github.com/clonecheck/clonecheck/internal/scan"
)

func TestOnlyAPackagesSampleKeysArePassedOver(t *testing.T) {
	const key = "PrivateKey = abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQ=\n"
	own := Names{
		"/app/test/key", "/root/.ssh/id", "/usr/share/nginx/certs/docs.acme.com.key", "/usr/share/app/test/key", "/usr/share/doc/a/mine",
		"/usr/share/a/site.key", "/app/node_modules/mine/test/key", "/app/node_modules/a/test.key", "/app/node_modules/docs/key",
		"/usr/lib/python3.11/site-packages/b/tests/mine", "/test/node_modules/a/key",
	}
	samples := Names{
		"/app/node_modules/a/test/key", "/app/node_modules/@b/c/fixtures/key", "/usr/lib/python3.11/test/key", "/usr/share/doc/a/key",
		"/usr/lib/a/examples/key", "/usr/lib/python3.11/site-packages/b/tests/key", "/usr/share/c/examples/key",
		"/go/pkg/mod/a.org/b@v1.0.0/testdata/key", "/usr/lib/ruby/gems/d-1/spec/key",
	}
	files := filetree.New(filetree.Limit{})
	for _, name := range slices.Concat(own, samples) {
		require.NoError(t, files.Put(name, &filetree.Node{Mode: syscall.S_IFREG, Data: []byte(key)}))
	}
	for name, content := range map[string]string{
		"/app/node_modules/a/package.json": "{}", "/app/node_modules/@b/c/package.json": "{}", "/app/node_modules/docs/package.json": "{}",
		"/test/node_modules/a/package.json": "{}", "/usr/lib/python3.11/os.py": "#", "/usr/lib/ruby/specifications/d-1.gemspec": "#",
		"/var/lib/dpkg/info/a.list":                              "/usr/share/doc/a\n/usr/share/doc/a/key\n/lib/a/examples/key\n/usr/share/a/site.key\n",
		"/usr/lib/python3.11/site-packages/b-1.dist-info/RECORD": "b/tests/key,,\r\n",
		"/lib/apk/db/installed":                                  "P:c\nF:usr/share/c/examples\nR:key\n",
		"/empty":                                                 "",
	} {
		require.NoError(t, files.Put(name, &filetree.Node{Mode: syscall.S_IFREG, Data: []byte(content)}))
	}
	require.NoError(t, files.Put("/large", &filetree.Node{Mode: syscall.S_IFREG, Data: make([]byte, scan.MaxKeyFile+1)}))
	var plan Plan
	require.NoError(t, plan.FindKeys(t.Context(), files))
	assert.ElementsMatch(t, own, plan.Keys)
	assert.ElementsMatch(t, samples, plan.SampleKeys)
	assert.Equal(t, Names{"/large"}, plan.LargeFiles)
}

func TestOnlyAPackagesCredentialsArePassedOver(t *testing.T) {
	own := Names{"/app/.env", "/app/node_modules/.env", "/etc/a.conf", "/usr/local/a.conf", "/app/tests/a.conf"}
	files := filetree.New(filetree.Limit{})
	for _, name := range append(Names{"/app/node_modules/a/a.conf", "/opt/a.conf", "/usr/share/a.conf", "/opt/conda/lib/a.conf"}, own...) {
		require.NoError(t, files.Put(name, &filetree.Node{Mode: syscall.S_IFREG | 0o644, Data: []byte("token = q7Zx2VbN9kLp4RtY8wHs3JdF\n")}))
	}
	for name, content := range map[string]string{
		"/app/node_modules/a/package.json": "{}", "/var/lib/dpkg/info/a.list": "/etc/a.conf\n/opt/a.conf\n", "/var/lib/rpm/rpmdb.sqlite": "#",
		"/opt/conda/conda-meta/a.json": "{\n  \"files\": [\n    \"lib/a.conf\",\n",
	} {
		require.NoError(t, files.Put(name, &filetree.Node{Mode: syscall.S_IFREG, Data: []byte(content)}))
	}
	var plan Plan
	require.NoError(t, plan.FindKeys(t.Context(), files))
	assert.Equal(t, own, plan.Credentials)
}

func TestAPackagesFileIsTheUsersOnceItIsEdited(t *testing.T) {
	const shipped = "token = q7Zx2VbN9kLp4RtY8wHs3JdF\n"
	edited := Names{"/apk/edited", "/deb/conffile", "/deb/edited", "/pip/edited"}
	contents := map[string]string{
		"/deb/shipped": shipped, "/pip/shipped": shipped, "/apk/shipped": shipped,
		"/var/lib/dpkg/info/a.list":    "/deb/shipped\n/deb/edited\n/deb/conffile\n",
		"/var/lib/dpkg/info/a.md5sums": "10fa4f52754e389ac988f65efd7efffa  deb/shipped\nd41d8cd98f00b204e9800998ecf8427e  deb/edited\n",
		"/pip/a-1.dist-info/RECORD":    "shipped,sha256=QrHhLU975CZ7-ST27tRPUsw6LyxX6qbik-u8-7No57M,33\nedited,sha256=x,0\n",
		"/lib/apk/db/installed":        "F:apk\nR:shipped\nZ:Q1RoL53w4OcLu5LrMKS/E5i9fVD+M=\nR:edited\nZ:Q1x\n",
	}
	for _, name := range edited {
		contents[name] = "token = Hn4cW8yTq2Lz6BvK0sXm5RgD\n"
	}
	files := filetree.New(filetree.Limit{})
	for name, content := range contents {
		require.NoError(t, files.Put(name, &filetree.Node{Mode: syscall.S_IFREG | 0o644, Data: []byte(content)}))
	}
	var plan Plan
	require.NoError(t, plan.FindKeys(t.Context(), files))
	assert.Equal(t, edited, plan.Credentials)
}
