package rootfs

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/clonecheck/clonecheck/initramfs"
)

// OpenImage is Open for the archive of `docker save`, an OCI archive or an OCI layout.
func OpenImage(ctx context.Context, path, scratch string) (*Root, error) {
	image, err := findImage(ctx, path, scratch)
	if err != nil {
		return nil, err
	}
	root, err := flatten(ctx, image, scratch)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return root, nil
}

func findImage(ctx context.Context, path, scratch string) (v1.Image, error) {
	files, plain, err := load(ctx, path, scratch)
	dir := path
	switch {
	case err != nil:
		return nil, err
	case plain != "" && isDockerArchive(files):
		image, err := tarball.ImageFromPath(plain, nil)
		if err != nil {
			return nil, fmt.Errorf("%s: %w; save one image, with `docker save NAME:TAG`", path, err)
		}
		return image, nil
	case !isLayout(files):
		return nil, fmt.Errorf("%s is neither the archive of `docker save` nor an OCI archive or layout; give a root file system to --rootfs", path)
	case plain != "":
		dir = filepath.Join(scratch, "layout")
		if err := extract(files, dir); err != nil {
			return nil, err
		}
	}
	index, err := layout.ImageIndexFromPath(dir)
	var images map[v1.Hash]v1.Image
	if err == nil {
		images, err = imagesForThisPlatform(index)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, image := range images {
		if len(images) == 1 {
			return image, nil
		}
	}
	return nil, fmt.Errorf("%s holds %d images for linux/amd64; save exactly one", path, len(images))
}

// extract writes only regular files, so no link can lead out of dir.
func extract(files *initramfs.Image, dir string) error {
	return files.EachFile(func(name string, contents *io.SectionReader) error {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		file, err := os.Create(path)
		if err != nil {
			return err
		}
		defer file.Close()
		if _, err := io.Copy(file, contents); err != nil {
			return err
		}
		return file.Close()
	})
}

func imagesForThisPlatform(index v1.ImageIndex) (map[v1.Hash]v1.Image, error) {
	manifest, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	images := map[v1.Hash]v1.Image{}
	for _, entry := range manifest.Manifests {
		switch {
		case entry.Platform != nil && !entry.Platform.Satisfies(v1.Platform{OS: "linux", Architecture: "amd64"}):
		case entry.MediaType.IsImage():
			images[entry.Digest], err = index.Image(entry.Digest)
		case entry.MediaType.IsIndex():
			var inner v1.ImageIndex
			var found map[v1.Hash]v1.Image
			if inner, err = index.ImageIndex(entry.Digest); err == nil {
				found, err = imagesForThisPlatform(inner)
			}
			for digest, image := range found {
				images[digest] = image
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return images, nil
}

func flatten(ctx context.Context, image v1.Image, scratch string) (*Root, error) {
	config, err := image.ConfigFile()
	if err != nil {
		return nil, err
	}
	if config.OS != "linux" || config.Architecture != "amd64" {
		return nil, fmt.Errorf("the image is for %s/%s, and the guest is linux/amd64", config.OS, config.Architecture)
	}
	layers, err := image.Layers()
	if err != nil {
		return nil, err
	}
	if len(layers) != len(config.RootFS.DiffIDs) {
		return nil, fmt.Errorf("the image has %d layers, and its configuration names %d", len(layers), len(config.RootFS.DiffIDs))
	}
	run, room := config.Config, int64(tarRoom)
	root := &Root{Files: newTree(), Entrypoint: run.Entrypoint, Command: run.Cmd, Env: run.Env, Dir: run.WorkingDir, User: run.User}
	for i, layer := range layers {
		path, err := unpackLayer(ctx, layer, config.RootFS.DiffIDs[i], scratch, &room)
		if err == nil {
			err = root.Files.AddLayer(path)
		}
		if err != nil {
			return nil, fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	return root, nil
}

func unpackLayer(ctx context.Context, layer v1.Layer, want v1.Hash, scratch string, room *int64) (string, error) {
	stream, err := layer.Uncompressed()
	if err != nil {
		return "", err
	}
	defer stream.Close()
	hash := sha256.New()
	path, err := spool(ctx, io.TeeReader(stream, hash), scratch, room)
	if got := fmt.Sprintf("sha256:%x", hash.Sum(nil)); err == nil && want.Algorithm == "sha256" && got != want.String() {
		err = fmt.Errorf("it is damaged: its digest is %s, not %s", got, want)
	}
	return path, err
}
