package kernel

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"strings"

	"github.com/blakesmith/ar"

	"github.com/clonecheck/clonecheck/internal/decompress"
)

// pinnedPackage is a Debian package that is known by its digest, so that fetching it needs no package manager.
type pinnedPackage struct {
	urls   []string
	size   int64
	sha256 string
}

// pinnedKernel is Debian 13's cloud kernel. The mirrors drop a version once it is superseded, and the snapshot archive keeps it.
var pinnedKernel = pinnedPackage{
	urls: []string{
		"http://deb.debian.org/debian/pool/main/l/linux-signed-amd64/linux-image-6.12.117+deb13-cloud-amd64_6.12.117-1_amd64.deb",
		"https://snapshot.debian.org/file/5118d1106bc12032a5559bf97c3e87c1a9769205",
	},
	size:   34671208,
	sha256: "e9893e5295d0549b8852611f12a4b8b5f6cc4b8128dcc2086b9847793b904ab7",
}

// unpack extracts the package into root, from the first server that has all of it.
func (p pinnedPackage) unpack(ctx context.Context, root string, progress io.Writer) error {
	var failures []error
	for _, url := range p.urls {
		fmt.Fprintf(progress, "Downloading %s (%d MiB); nothing is installed.\n", url, p.size>>20)
		data, err := p.get(ctx, url)
		if err == nil {
			return extractPackage(data, root)
		}
		failures = append(failures, fmt.Errorf("%s: %w", url, err))
	}
	return errors.Join(failures...)
}

func (p pinnedPackage) get(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the server answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	data := make([]byte, p.size)
	if got, err := io.ReadFull(response.Body, data); err != nil {
		return nil, fmt.Errorf("the transfer ended after %d of %d bytes: %w", got, p.size, err)
	}
	if sum := fmt.Sprintf("%x", sha256.Sum256(data)); sum != p.sha256 {
		return nil, fmt.Errorf("the file's SHA-256 is %s, not %s", sum, p.sha256)
	}
	return data, nil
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
