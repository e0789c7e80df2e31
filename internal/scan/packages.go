package scan

import (
	"bytes"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/internal/lazy"
)

// Tree is a guest's files.
type Tree interface {
	// Head returns the start of a regular file, or nothing.
	Head(name string, limit int64) []byte
}

// Owned picks the names that a package has installed, and that are not known to have changed since. It gives each its name
// within the package, or else its whole name.
func Owned(files Tree, manifests, names []string) map[string]string {
	owned, asked := map[string]string{}, map[string]bool{}
	for _, name := range names {
		if root := packageRoot(files, name); root != "" {
			owned[name] = strings.TrimPrefix(name, root)
		} else {
			asked[name] = true
		}
	}
	if len(asked) == 0 {
		return owned
	}
	for _, manifest := range manifests {
		if rpmDatabase().MatchString(manifest) {
			// It is not read. Its packages have /usr, but for the folders that are left to the user.
			for name := range asked {
				if strings.HasPrefix(name, "/usr/") && !strings.HasPrefix(name, "/usr/local/") && !strings.HasPrefix(name, "/usr/src/") {
					owned[name] = name
				}
			}
			continue
		}
		content := files.Head(manifest, MaxKeyFile)
		for _, name := range installed(manifest, content) {
			// dpkg lists /lib for what lies in /usr/lib.
			for _, name := range []string{name, "/usr" + name} {
				if asked[name] && !isEdited(files, manifest, content, name) {
					owned[name] = name
				}
			}
		}
	}
	return owned
}

// FindSamples picks the keys that are public already: a package has installed them among its tests or manuals.
func FindSamples(files Tree, manifests, keys []string) map[string]bool {
	samples := map[string]bool{}
	for name, within := range Owned(files, manifests, slices.DeleteFunc(slices.Clone(keys), func(name string) bool { return !hasSampleFolder(name) })) {
		if hasSampleFolder(within) {
			samples[name] = true
		}
	}
	return samples
}

var sampleFolders = []string{
	"test", "tests", "__tests__", "testdata", "testing", "spec", "fixture", "fixtures",
	"example", "examples", "sample", "samples", "doc", "docs", "man",
}

func hasSampleFolder(name string) bool {
	return slices.ContainsFunc(strings.Split(path.Dir(name), "/"), func(folder string) bool { return slices.Contains(sampleFolders, folder) })
}

var (
	sampleName    = lazy.Regexp(`(?i)(^|[-_.])(tests?|spec|example|sample)[-_.]|\.(example|sample|md|mdx|rst|adoc)$|^readme`)
	homeFolder    = lazy.Regexp(`^/home/[^/]+`)
	packageFolder = lazy.Regexp(`^/usr/(lib|share|include)/|/(node_modules|site-packages|dist-packages|gems|vendor|pkg/mod)/`)
	rpmDatabase   = lazy.Regexp(`^/(var/lib|usr/lib/sysimage)/rpm/(rpmdb\.sqlite|Packages(\.db)?)$`)
)

// IsSample says whether a file is named as a test, an example or a manual, or lies among such.
func IsSample(name string) bool {
	return sampleName().MatchString(path.Base(name)) || hasSampleFolder(homeFolder().ReplaceAllString(name, ""))
}

// MayBeOwned guesses by a file's name alone whether a package has installed it.
func MayBeOwned(name string) bool { return packageFolder().MatchString(name) }

// IsManifest knows the lists of installed files of dpkg, apk, RPM, pip and conda.
func IsManifest(name string) bool {
	dir := path.Dir(name)
	return dir == "/var/lib/dpkg/info" && path.Ext(name) == ".list" || path.Base(dir) == "conda-meta" && path.Ext(name) == ".json" ||
		strings.HasSuffix(name, "/lib/apk/db/installed") || strings.HasSuffix(name, ".dist-info/RECORD") || path.Base(dir) == "rpm" && rpmDatabase().MatchString(name)
}

// installed returns the absolute names in a manifest.
func installed(manifest string, content []byte) (names []string) {
	var folder string
	for line := range bytes.Lines(content) {
		switch text := strings.TrimRight(string(line), "\r\n"); {
		case path.Base(manifest) == "RECORD":
			// https://packaging.python.org/en/latest/specifications/recording-installed-packages/
			name, _, _ := strings.Cut(text, ",")
			names = append(names, path.Join(manifest, "../..", name))
		case path.Ext(manifest) == ".list":
			names = append(names, path.Join("/", text))
		case path.Ext(manifest) == ".json":
			// Each entry of conda's list "files" has a line of its own. Other lines give names that no file has.
			names = append(names, path.Join(manifest, "../..", strings.Trim(text, ` ",`)))
		case strings.HasPrefix(text, "F:"):
			folder = text[2:]
		case strings.HasPrefix(text, "R:"):
			names = append(names, path.Join("/", folder, text[2:]))
		}
	}
	return names
}

// isEdited says whether a manifest has digests, and lacks that of a file. dpkg leaves out those of the files that are there to be edited.
func isEdited(files Tree, manifest string, content []byte, name string) bool {
	file := files.Head(name, MaxKeyFile)
	var mark, digest string
	switch {
	case path.Base(manifest) == "RECORD":
		sum := sha256.Sum256(file)
		mark, digest = ",sha256=", base64.RawURLEncoding.EncodeToString(sum[:])
	case path.Ext(manifest) == ".list":
		content = files.Head(strings.TrimSuffix(manifest, ".list")+".md5sums", MaxKeyFile)
		mark, digest = "  ", fmt.Sprintf("%x", md5.Sum(file))
	default:
		sum := sha1.Sum(file)
		mark, digest = "\nZ:Q1", base64.StdEncoding.EncodeToString(sum[:])
	}
	return bytes.Contains(content, []byte(mark)) && !bytes.Contains(content, []byte(digest))
}

// packageRoot returns the folder of the package that holds a file, for the installers that keep no list, or "".
func packageRoot(files Tree, name string) string {
	has := func(parts ...string) bool { return len(files.Head(path.Join(parts...), 1)) > 0 }
	for dir := path.Dir(name); dir != "/"; dir = path.Dir(dir) {
		parent, base := path.Dir(dir), path.Base(dir)
		if strings.HasPrefix(path.Base(parent), "@") {
			// The scope of an npm package.
			parent = path.Dir(parent)
		}
		switch {
		case base == "site-packages" || base == "dist-packages":
			// These are not the interpreter's own, and have manifests.
			return ""
		case path.Base(parent) == "node_modules" && has(dir, "package.json"),
			path.Base(parent) == "gems" && (has(parent, "../specifications", base+".gemspec") || has(parent, "../specifications/default", base+".gemspec")),
			strings.Contains(dir, "/pkg/mod/") && strings.Contains(base, "@v"),
			strings.HasSuffix(path.Dir(parent), "/registry/src") && has(dir, "Cargo.toml"),
			base == "vendor" && (has(dir, "modules.txt") || has(dir, "composer/installed.json")),
			has(dir, "VERSION") && has(dir, "src/runtime/proc.go"),
			strings.HasPrefix(base, "python") && has(dir, "os.py"):
			return dir
		}
	}
	return ""
}
