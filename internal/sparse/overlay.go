package sparse

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Overlay writes a file of the last layer's size, in which each layer shows through the holes of those after it.
func Overlay(path string, layers ...*os.File) (err error) {
	info, err := layers[len(layers)-1].Stat()
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	for _, layer := range layers {
		if err := Walk(layer, func(offset int64, data []byte) error {
			_, err := file.WriteAt(data, offset)
			return err
		}); err != nil {
			return err
		}
	}
	return file.Truncate(info.Size())
}

// CheckExact says whether a file in dir has a hole at each page that was not written.
func CheckExact(dir string) error {
	file, err := os.CreateTemp(dir, "holes")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if err := file.Truncate(4 << 20); err != nil {
		return err
	}
	// A page of zeros, which a file system that compresses would turn into a hole.
	page := int64(os.Getpagesize())
	if _, err := file.WriteAt(make([]byte, page), page); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	start, _ := file.Seek(0, unix.SEEK_DATA)
	end, _ := file.Seek(page, unix.SEEK_HOLE)
	if start != page || end != 2*page {
		return fmt.Errorf("files in %s do not keep their holes page by page", dir)
	}
	return nil
}
