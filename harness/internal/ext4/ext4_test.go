package ext4

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/clonecheck/clonecheck/initramfs/filetree"
)

type testingT interface {
	require.TestingT
	Context() context.Context
}

func tool(t testingT, dir, name string, args ...string) string {
	said, err := run(t.Context(), dir, 0, name, args...)
	require.NoError(t, err)
	return string(said)
}

func file(content string) *filetree.Node {
	return &filetree.Node{Mode: unix.S_IFREG | 0o644, Data: []byte(content)}
}

func treeOf(t testingT, nodes map[string]*filetree.Node) *filetree.Tree {
	files := filetree.New(filetree.Limit{})
	for name, n := range nodes {
		require.NoError(t, files.Put(name, n))
	}
	return files
}

// summary has all that List keeps of each name.
func summary(t testingT, files *filetree.Tree) map[string]string {
	all, first := map[string]string{}, map[*filetree.Node]string{}
	for name, n := range files.All {
		if name == "/lost+found" {
			continue
		}
		if first[n] == "" {
			first[n] = name
		}
		hash := sha256.New()
		require.NoError(t, n.Read(func(contents *io.SectionReader) error {
			_, err := io.Copy(hash, contents)
			return err
		}))
		all[name] = fmt.Sprintf("%o %d:%d %d %.4x %q", n.Mode, n.UID, n.GID, n.Size(), hash.Sum(nil), first[n])
	}
	return all
}

func list(t testingT, image *Image) *filetree.Tree {
	files := filetree.New(filetree.Limit{})
	require.NoError(t, image.List(t.Context(), files))
	return files
}

// write has e2fsck judge the image, and requires that it lists as the files did.
func write(t testingT, files *filetree.Tree, scratch string) *Image {
	image, err := Write(t.Context(), files, scratch)
	require.NoError(t, err)
	tool(t, filepath.Dir(image.Path), "e2fsck", "-fn", imageName)
	require.Equal(t, summary(t, files), summary(t, list(t, image)))
	left, err := os.ReadDir(filepath.Dir(image.Path))
	require.NoError(t, err)
	require.Len(t, left, 1)
	return image
}

func TestAnImageKeepsEveryAttribute(t *testing.T) {
	// This is cap_net_raw=ep, and user::rw- user:7:r-- group::r-- mask::r-- other::---.
	netRaw := "\x01\x00\x00\x02\x00\x20\x00\x00" + string(make([]byte, 12))
	const acl = "\x02\x00\x00\x00\x01\x00\x06\x00\xff\xff\xff\xff\x02\x00\x04\x00\x07\x00\x00\x00\x04\x00\x04\x00\xff\xff\xff\xff" +
		"\x10\x00\x04\x00\xff\xff\xff\xff\x20\x00\x00\x00\xff\xff\xff\xff"
	program := &filetree.Node{Mode: unix.S_IFREG | 0o6750, UID: 4_000_000_000, GID: 70_000, ModTime: 3_000_000_000, Data: []byte("x"), Xattrs: map[string]string{
		"security.capability": netRaw, "system.posix_acl_access": acl, "user.large": strings.Repeat("v", 3000), "user.a \"b\"\n": "", "security.selinux": "label",
	}}
	image := write(t, treeOf(t, map[string]*filetree.Node{
		"/":           {Mode: unix.S_IFDIR | 0o711, UID: 5},
		"/bin/tool":   program,
		"/sbin/alias": program,
		"/dev/char":   {Mode: unix.S_IFCHR | 0o620, Major: 4, Minor: 64},
		"/dev/block":  {Mode: unix.S_IFBLK | 0o660, Major: 259, Minor: 300},
		"/dev/pipe":   {Mode: unix.S_IFIFO | 0o600},
		"/shadow":     {Mode: unix.S_IFREG, Data: []byte("secret")},
		"/lost+found": {Mode: unix.S_IFDIR | 0o750},
	}), t.TempDir())
	ask := func(line string) string { return tool(t, filepath.Dir(image.Path), "debugfs", "-R", line, imageName) }
	assert.Regexp(t, `Mode: +0711 (?s:.*)User: +5 `, ask("stat /"))
	assert.Contains(t, ask("stat /lost+found"), "0750")
	assert.Contains(t, ask("stat /dev/char"), "04:64")
	assert.Contains(t, ask("stat /dev/block"), "259:300")
	stat := ask("stat /sbin/alias")
	assert.Regexp(t, `mtime: 0xb2d05e00:00000001`, stat)
	assert.Contains(t, stat, "Links: 2 ")
	assert.NotContains(t, stat, "selinux")
	for name, value := range program.Xattrs {
		if name != "security.selinux" {
			ask("ea_get -f value /bin/tool " + quote(name))
			got, err := os.ReadFile(filepath.Join(filepath.Dir(image.Path), "value"))
			require.NoError(t, err)
			if name == "system.posix_acl_access" {
				// ext4 stores no ID for an entry that needs none.
				value = strings.ReplaceAll(value, "\xff\xff\xff\xff", "\x00\x00\x00\x00")
			}
			assert.Equal(t, value, string(got), name)
		}
	}
}

func TestWhatExt4CannotHoldIsRefusedByName(t *testing.T) {
	for _, xattrs := range []map[string]string{
		{"user.a": strings.Repeat("a", 5000)},
		{"user.a": strings.Repeat("a", 3000), "user.b": strings.Repeat("b", 3000)},
	} {
		_, err := Write(t.Context(), treeOf(t, map[string]*filetree.Node{"/odd": {Mode: unix.S_IFREG, Xattrs: xattrs}, "/z": file("z")}), t.TempDir())
		assert.ErrorContains(t, err, `at "/odd"`)
	}
}

// awkward has what debugfs could take for a command, an inode, an option or its own output.
var awkward = []string{
	"plain", "two words", `"`, `a"b""`, "<2>", "<12>", "-r", "#", "!ls", "\\", "caf\xe9", "\r", "\n", "a\n" + prompt, "\n\n",
	strings.Repeat("n", 255), strings.Repeat(`"`, 255), "new", "\nEXTENTS:\n", linkHeading,
}

func TestAnyNameAndAnyLinkSurvive(t *testing.T) {
	nodes, shared := map[string]*filetree.Node{}, file("shared")
	for _, name := range awkward {
		nodes["/files/"+name], nodes["/hard/"+name] = file(name), shared
		nodes["/folders/"+name+"/"+name] = filetree.Symlink(name)
		nodes["/pipes/"+name] = &filetree.Node{Mode: unix.S_IFIFO | 0o600}
	}
	nodes["/<12>"], nodes["/long"] = filetree.Symlink("/hard"), filetree.Symlink(strings.Repeat("a/", 2047))
	write(t, treeOf(t, nodes), t.TempDir())
}

func TestALargeFolderGetsAnIndex(t *testing.T) {
	nodes, shared := map[string]*filetree.Node{}, file("shared")
	for i := range largeFolder {
		long := fmt.Sprint(strings.Repeat("n", i%250), i)
		nodes["/"+long], nodes["/large/"+long], nodes["/large/d"+long+"/a"] = file(""), shared, filetree.Symlink(long)
	}
	image := write(t, treeOf(t, nodes), t.TempDir())
	for _, name := range []string{"/", "/large"} {
		assert.Contains(t, tool(t, filepath.Dir(image.Path), "debugfs", "-R", "htree "+name, imageName), "Root node dump")
	}
}

func TestRandomTreesSurvive(t *testing.T) {
	scratch := t.TempDir()
	trees := rapid.Custom(func(t *rapid.T) *filetree.Tree {
		files, made := filetree.New(filetree.Limit{}), []*filetree.Node{file("")}
		for range rapid.IntRange(50, 600).Draw(t, "names") {
			name := fmt.Sprint(rapid.SampledFrom([]string{"/", "/a/", "/a/b/"}).Draw(t, "folder"), rapid.StringMatching(`[c-z]{1,200}`).Draw(t, "name"))
			n := rapid.SampledFrom(made).Draw(t, "linked")
			if rapid.Bool().Draw(t, "new") {
				n = file(strings.Repeat("x", rapid.IntRange(0, 3*blockSize).Draw(t, "size")))
				made = append(made, n)
			}
			require.NoError(t, files.Put(name, n))
		}
		return files
	})
	for seed := range 3 {
		write(t, trees.Example(seed), scratch)
	}
}

func allocated(t *testing.T, path string) int64 {
	info, err := os.Stat(path)
	require.NoError(t, err)
	return info.Sys().(*syscall.Stat_t).Blocks * 512
}

func TestHolesStayHoles(t *testing.T) {
	const size, at = 300 << 30, 5<<30 + 100
	path := filepath.Join(t.TempDir(), "lastlog")
	host, err := os.Create(path)
	require.NoError(t, err)
	defer host.Close()
	_, err = host.WriteAt([]byte("entry"), at)
	require.NoError(t, err)
	require.NoError(t, host.Truncate(size))
	image, err := Write(t.Context(), treeOf(t, map[string]*filetree.Node{
		"/whole": {Mode: unix.S_IFREG, OnHost: filetree.Extent{Path: path, Size: size}},
		"/part":  {Mode: unix.S_IFREG, OnHost: filetree.Extent{Path: path, Offset: 512, Size: size - 512}},
	}), t.TempDir())
	require.NoError(t, err)
	assert.Less(t, image.Bytes, int64(32<<20))
	assert.Less(t, allocated(t, image.Path), int64(4<<20))
	files := list(t, image)
	for name, start := range map[string]int64{"/whole": 0, "/part": 512} {
		require.NoError(t, files.Stat(name).Read(func(contents *io.SectionReader) error {
			found := make([]byte, 7)
			_, err := contents.ReadAt(found, at-start-1)
			assert.Equal(t, "\x00entry\x00", string(found))
			assert.Equal(t, size-start, contents.Size())
			return err
		}))
	}
}

// sample makes a folder with files of each layout that ext4 has.
func sample(t *testing.T) (dir string, files *filetree.Tree) {
	dir = t.TempDir()
	noise := make([]byte, 400<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	striped := bytes.Repeat(append(make([]byte, 2*blockSize), noise[:blockSize]...), 20)
	require.NoError(t, os.MkdirAll(dir+"/etc/ssl", 0o755))
	for name, content := range map[string][]byte{"empty": nil, "etc/tiny": []byte(prompt), "etc/ssl/small": noise[:100], "large": noise, "striped": striped} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	for _, length := range []int{5, 59, 60, 100, 900} {
		require.NoError(t, os.Symlink(strings.Repeat("t", length), fmt.Sprint(dir, "/link", length)))
	}
	require.NoError(t, os.Link(dir+"/large", dir+"/etc/again"))
	files = filetree.New(filetree.Limit{})
	require.NoError(t, files.AddFolder(t.Context(), "/", filetree.HostFolder{Path: dir}))
	for _, n := range files.All {
		n.UID, n.GID = uint32(os.Getuid()), uint32(os.Getgid())
	}
	return dir, files
}

// makeImage returns an image whose path has what a tool could take for options.
func makeImage(t *testing.T, from string, options ...string) string {
	dir := t.TempDir()
	tool(t, dir, "mke2fs", append(options, "-q", "-d", from, imageName, "16M")...)
	path := filepath.Join(dir, "my root?offset=1,a.img")
	require.NoError(t, os.Link(filepath.Join(dir, imageName), path))
	return path
}

func change(t *testing.T, path string, lines ...string) {
	dir := filepath.Dir(path)
	require.NoError(t, os.WriteFile(dir+"/script", []byte(strings.Join(lines, "\n")), 0o644))
	tool(t, dir, "debugfs", "-w", "-f", "script", imageName)
}

func TestEachLayoutListsAlike(t *testing.T) {
	dir, files := sample(t)
	for _, options := range []string{"-b 1024", "-b 4096 -O extent,64bit,metadata_csum,has_journal", "-b 2048 -I 256 -O extent,inline_data", "-b 4096 -O extent,bigalloc -C 16384"} {
		image, err := Open(t.Context(), makeImage(t, dir, strings.Fields(options)...), t.TempDir())
		require.NoError(t, err)
		assert.Equal(t, summary(t, files), summary(t, list(t, image)), options)
	}
}

func TestReservedBlocksReadAsZeros(t *testing.T) {
	dir, _ := sample(t)
	path := makeImage(t, dir, "-b", "4096", "-O", "extent")
	change(t, path, "rm large", "rm etc/again", "fallocate empty 0 99", "sif empty size 409600")
	image, err := Open(t.Context(), path, t.TempDir())
	require.NoError(t, err)
	assert.Equal(t, make([]byte, 409600), list(t, image).Head("/empty", 1<<20))
}

func TestAJournalIsReplayedInACopy(t *testing.T) {
	dir, _ := sample(t)
	path := makeImage(t, dir, "-b", "4096", "-O", "extent,has_journal", "-J", "size=4")
	block := strings.TrimSpace(string(afterBanner([]byte(tool(t, filepath.Dir(path), "debugfs", "-R", "bmap etc/ssl/small 0", imageName)))))
	require.NoError(t, os.WriteFile(filepath.Dir(path)+"/block", bytes.Repeat([]byte("new!"), 1024), 0o644))
	change(t, path, "journal_open", "journal_write -b "+block+" block", "journal_close")
	before, err := os.ReadFile(path)
	require.NoError(t, err)

	image, err := Open(t.Context(), path, t.TempDir())
	require.NoError(t, err)
	assert.Equal(t, "new!new!", string(list(t, image).Head("/etc/ssl/small", 8)))
	after, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(before, after))
}

func TestADamagedImageIsRefused(t *testing.T) {
	dir, _ := sample(t)
	for cause, damage := range map[string]func(path string){
		"cut short":               func(path string) { require.NoError(t, os.Truncate(path, 7<<20)) },
		"tune2fs -O ^read-only":   func(path string) { change(t, path, "feature read-only") },
		`at "/etc/ssl": it is da`: func(path string) { change(t, path, "zap_block -f etc/ssl -p 7 0") },
		"has another name":        func(path string) { change(t, path, "ln /etc /etc/ssl/loop") },
		`at "/etc": it is damage`: func(path string) { change(t, path, "clri etc/tiny") },
		`at "/etc/tiny": it is d`: func(path string) { change(t, path, "sif etc/tiny block[5] 999999") },
	} {
		path := makeImage(t, dir, "-O", "extent,metadata_csum")
		damage(path)
		image, err := Open(t.Context(), path, t.TempDir())
		if err == nil {
			err = image.List(t.Context(), filetree.New(filetree.Limit{}))
		}
		assert.ErrorContains(t, err, cause)
	}
}

func TestTheLimitOnNamesAndTheContextEndAListing(t *testing.T) {
	dir, files := sample(t)
	image, err := Open(t.Context(), makeImage(t, dir), t.TempDir())
	require.NoError(t, err)
	require.ErrorContains(t, image.List(t.Context(), filetree.New(filetree.Limit{Names: 3})), "limit of 3 names")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, image.List(ctx, filetree.New(filetree.Limit{})), context.Canceled)
	_, err = Write(ctx, files, t.TempDir())
	assert.ErrorIs(t, err, context.Canceled)
}

func FuzzParsers(f *testing.F) {
	f.Add([]byte("/2/040755/0/0/.//\n/12/100644/-1/0/a\nb/5/\n/0/000000/0/0//0/\n\n"))
	f.Add([]byte("Inode: 12\nEXTENTS:\n(ETB0):9, (0-11):100-111, (12[u]):113, (14):7\n"))
	f.Add(append(append(make([]byte, 1028), 1), append(append(make([]byte, 51), 0x53, 0xef), make([]byte, 1000)...)...))
	f.Fuzz(func(t *testing.T, data []byte) {
		if super, ok := parseSuperblock(data); ok {
			assert.Positive(t, super.bytes)
		}
		entries, _ := parseEntries(data)
		for _, e := range entries {
			assert.NotContains(t, e.name, "/")
			assert.GreaterOrEqual(t, e.node.Size(), int64(0))
		}
		runs, _ := parseRuns(string(data), 1024, 1<<20)
		var end int64
		for _, run := range runs {
			assert.True(t, run.At >= end && run.Size > 0 && run.Offset+run.Size <= 1<<20, run)
			end = run.At + run.Size
		}
	})
}

// BenchmarkWriteAndList has many files, in folders of the usual size or all in one.
func BenchmarkWriteAndList(b *testing.B) {
	for _, shape := range [][2]int{{5000, 100}, {1, 500_000}} {
		b.Run(fmt.Sprintf("%dx%d", shape[0], shape[1]), func(b *testing.B) {
			files := filetree.New(filetree.Limit{})
			for i := range shape[0] * shape[1] {
				require.NoError(b, files.Put(fmt.Sprintf("/package-%d/module-%d.js", i/shape[1], i), file("x")))
			}
			for b.Loop() {
				image, err := Write(b.Context(), files, b.TempDir())
				require.NoError(b, err)
				b.Log("written after", b.Elapsed())
				list(b, image)
			}
		})
	}
}
