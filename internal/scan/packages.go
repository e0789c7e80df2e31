package scan

import (
	"bytes"
	"path"
	"slices"
	"strings"
)

// Tree is a guest's files.
type Tree interface {
	// Head returns the start of a regular file, or nothing.
	Head(name string, limit int64) []byte
}

// FindSamples picks the keys that are public already: a package has installed them among its tests or manuals.
// Keys is sorted.
func FindSamples(files Tree, manifests, keys []string) map[string]bool {
	samples := map[string]bool{}
	keys = slices.DeleteFunc(slices.Clone(keys), func(name string) bool { return !hasSampleFolder(name) })
	if len(keys) == 0 {
		return nil
	}
	for _, name := range keys {
		if root := packageRoot(files, name); root != "" && hasSampleFolder(strings.TrimPrefix(name, root)) {
			samples[name] = true
		}
	}
	for _, manifest := range manifests {
		for _, name := range installed(manifest, files.Head(manifest, MaxKeyFile)) {
			// dpkg lists /lib for what lies in /usr/lib.
			for _, name := range []string{name, "/usr" + name} {
				if _, isKey := slices.BinarySearch(keys, name); isKey {
					samples[name] = true
				}
			}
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

// IsManifest knows the lists of installed files of dpkg, apk and pip.
func IsManifest(name string) bool {
	return path.Dir(name) == "/var/lib/dpkg/info" && path.Ext(name) == ".list" ||
		strings.HasSuffix(name, "/lib/apk/db/installed") || strings.HasSuffix(name, ".dist-info/RECORD")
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
		case strings.HasPrefix(text, "F:"):
			folder = text[2:]
		case strings.HasPrefix(text, "R:"):
			names = append(names, path.Join("/", folder, text[2:]))
		}
	}
	return names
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
			path.Base(parent) == "gems" && has(parent, "../specifications", base+".gemspec"),
			strings.Contains(dir, "/pkg/mod/") && strings.Contains(base, "@v"),
			has(dir, "VERSION") && has(dir, "src/runtime/proc.go"),
			strings.HasPrefix(base, "python") && has(dir, "os.py"):
			return dir
		}
	}
	return ""
}
