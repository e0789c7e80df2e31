package repair

import (
	"bytes"

	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// dataParent is where the folder of a repair's data is made. Tests change it.
var dataParent = "/run/clonecheck"

// layData writes each value to a file that only root can read. Variables would pass to every process that a hook
// starts, and could not be overwritten afterwards. Remove overwrites and removes the files.
func layData(data protocol.Data) (dir string, remove func() error, err error) {
	if dir, err = os.MkdirTemp(dataParent, "data-"); err != nil {
		return "", nil, fmt.Errorf("making the folder for the hooks' data: %w", err)
	}
	remove = func() error {
		var errs []error
		for key, value := range data {
			errs = append(errs, overwrite(filepath.Join(dir, key), len(value)))
		}
		return errors.Join(append(errs, os.RemoveAll(dir))...)
	}
	for key, value := range data {
		if err := os.WriteFile(filepath.Join(dir, key), value, 0o600); err != nil {
			return "", nil, errors.Join(fmt.Errorf("writing the hooks' data: %w", err), remove())
		}
	}
	return dir, remove, nil
}

// overwrite leaves alone a file that a hook has moved or linked to, and so means to keep.
func overwrite(path string, size int) error {
	var status syscall.Stat_t
	if syscall.Lstat(path, &status) != nil || status.Mode&syscall.S_IFMT != syscall.S_IFREG || status.Nlink != 1 {
		return nil //nolint:nilerr // The file has gone.
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(make([]byte, size))
	return errors.Join(err, file.Close())
}

// mask hides each piece of a value in text. Whole values would not do, since the text may be cut or have other line ends.
func mask(text string, data protocol.Data) string {
	const piece = 4
	masked := []byte(text)
	for at := 0; at+piece <= len(text); at++ {
		for _, value := range data {
			if bytes.Contains(value, []byte(text[at:at+piece])) {
				copy(masked[at:], bytes.Repeat([]byte{'*'}, piece))
			}
		}
	}
	return string(masked)
}
