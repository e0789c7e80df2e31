// Package pinned downloads a file that is known by its digest, and so needs no package manager and no trusted server.
package pinned

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// File is one file, and the places that may have it.
type File struct {
	URLs   []string
	Size   int64
	SHA256 string
}

// Get returns the file from the first server that has all of it.
func (f File) Get(ctx context.Context, progress io.Writer) ([]byte, error) {
	var failures []error
	for _, url := range f.URLs {
		fmt.Fprintf(progress, "Downloading %s (%d MiB); nothing is installed.\n", url, f.Size>>20)
		data, err := f.get(ctx, url)
		if err == nil {
			return data, nil
		}
		failures = append(failures, fmt.Errorf("%s: %w", url, err))
	}
	return nil, errors.Join(failures...)
}

func (f File) get(ctx context.Context, url string) ([]byte, error) {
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
	data := make([]byte, f.Size)
	if got, err := io.ReadFull(response.Body, data); err != nil {
		return nil, fmt.Errorf("the transfer ended after %d of %d bytes: %w", got, f.Size, err)
	}
	if sum := fmt.Sprintf("%x", sha256.Sum256(data)); sum != f.SHA256 {
		return nil, fmt.Errorf("the file's SHA-256 is %s, not %s", sum, f.SHA256)
	}
	return data, nil
}
