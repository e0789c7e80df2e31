package kernel

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/blakesmith/ar"

	"github.com/clonecheck/clonecheck/internal/decompress"
	"github.com/clonecheck/clonecheck/internal/pinned"
)

// pinnedPackage is a Debian package.
type pinnedPackage pinned.File

// pinnedKernel is Debian 13's cloud kernel. The mirrors drop a version once it is superseded, and the snapshot archive keeps it.
var pinnedKernel = pinnedPackage{
	URLs: []string{
		"http://deb.debian.org/debian/pool/main/l/linux-signed-amd64/linux-image-6.12.117+deb13-cloud-amd64_6.12.117-1_amd64.deb",
		"https://snapshot.debian.org/file/5118d1106bc12032a5559bf97c3e87c1a9769205",
	},
	Size:   34671208,
	SHA256: "e9893e5295d0549b8852611f12a4b8b5f6cc4b8128dcc2086b9847793b904ab7",
}

// unpack extracts the package into root.
func (p pinnedPackage) unpack(ctx context.Context, root string, progress io.Writer) error {
	data, err := pinned.File(p).Get(ctx, progress)
	if err != nil {
		return err
	}
	return extractPackage(data, root)
}

// extractPackage writes the regular files of a package, which are all that a kernel and its modules need.
func extractPackage(data []byte, dir string) error {
	members := ar.NewReader(bytes.NewReader(data))
	for name := ""; !strings.HasPrefix(name, "data.tar"); {
		header, err := members.Next()
		if err != nil {
			return fmt.Errorf("looking for the package's files: %w", err)
		}
		name = header.Name
	}
	plain, err := decompress.Stream(members)
	if err != nil {
		return err
	}
	defer plain.Close()
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for files := tar.NewReader(plain); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && header.Typeflag == tar.TypeReg {
			err = extractFile(root, header.Name, files)
		}
		if err != nil {
			return err
		}
	}
}

func extractFile(root *os.Root, name string, from io.Reader) error {
	contents, err := io.ReadAll(from)
	if err != nil {
		return err
	}
	return errors.Join(root.MkdirAll(path.Dir(name), 0o755), root.WriteFile(name, contents, 0o644))
}
