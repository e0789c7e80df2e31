package rootfs

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// manifest names the files of an image. The manifest.json of `docker save` is a list of them.
type manifest struct {
	Config string
	Layers []string
}

// search finds the images for the guest's platform.
type search struct {
	platform string
	from     store
	// found goes by the name of the configuration, which several tags may share.
	found map[string]image
	// others has the platforms that were passed over.
	others map[string]bool
	seen   map[v1.Hash]bool
}

type image struct {
	config *v1.ConfigFile
	layers []string
}

func findImage(architecture string, from store) (_ image, err error) {
	s := search{platform: "linux/" + architecture, from: from, found: map[string]image{}, others: map[string]bool{}, seen: map[v1.Hash]bool{}}
	switch {
	case from.isDockerArchive():
		err = s.addSaved()
	case from.isLayout():
		err = s.addIndex("index.json")
	default:
		err = errors.New("it is neither the archive of `docker save` nor an OCI archive or layout; give a root file system to --rootfs")
	}
	// BuildKit files its attestations under this.
	delete(s.others, "unknown/unknown")
	switch {
	case err != nil:
		return image{}, err
	case len(s.found) == 1:
		return slices.Collect(maps.Values(s.found))[0], nil
	case len(s.found) == 0 && len(s.others) > 0:
		return image{}, fmt.Errorf("the image is for %.200s, and the guest is %s; build or pull it with --platform %[2]s",
			strings.Join(slices.Sorted(maps.Keys(s.others)), " and "), s.platform)
	}
	return image{}, fmt.Errorf("it holds %d images for %s; save exactly one, with `docker save NAME:TAG`", len(s.found), s.platform)
}

func (s *search) parse(name string, into any) error {
	text, err := s.from.read(name)
	if err != nil {
		return err
	}
	if err := json.NewDecoder(bytes.NewReader(text)).Decode(into); err != nil {
		return fmt.Errorf("its %.200s is damaged: %w", name, err)
	}
	return nil
}

func (s *search) addSaved() error {
	var manifests []manifest
	err := s.parse("manifest.json", &manifests)
	for i := 0; err == nil && i < len(manifests); i++ {
		err = s.add(manifests[i])
	}
	return err
}

// blob is as in https://github.com/opencontainers/image-spec/blob/main/image-layout.md#blobs.
func blob(digest v1.Hash) string { return path.Join("blobs", digest.Algorithm, digest.Hex) }

func (s *search) addIndex(name string) error {
	var index v1.IndexManifest
	if err := s.parse(name, &index); err != nil {
		return err
	}
	for _, entry := range index.Manifests {
		var err error
		switch {
		// The blobs of other platforms need not be there.
		case entry.Platform != nil && !s.fits(entry.Platform.OS, entry.Platform.Architecture), s.seen[entry.Digest]:
		case entry.MediaType.IsIndex():
			s.seen[entry.Digest] = true
			err = s.addIndex(blob(entry.Digest))
		case entry.MediaType.IsImage():
			s.seen[entry.Digest] = true
			err = s.addManifest(blob(entry.Digest))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *search) addManifest(name string) error {
	var listed v1.Manifest
	if err := s.parse(name, &listed); err != nil {
		return err
	}
	m := manifest{Config: blob(listed.Config.Digest)}
	for _, layer := range listed.Layers {
		m.Layers = append(m.Layers, blob(layer.Digest))
	}
	return s.add(m)
}

func (s *search) add(m manifest) error {
	config := new(v1.ConfigFile)
	err := s.parse(m.Config, config)
	if err == nil && s.fits(config.OS, config.Architecture) {
		s.found[m.Config] = image{config, m.Layers}
	}
	return err
}

func (s *search) fits(system, architecture string) bool {
	name := system + "/" + architecture
	if name != s.platform {
		s.others[name] = true
	}
	return name == s.platform
}
