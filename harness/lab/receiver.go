package lab

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
)

// receiver writes the entries of one copy. Their names are untrusted, so all of it goes through an
// os.Root, which no ".." or link can leave.
type receiver struct {
	destination string
	root        *os.Root
	// merge lets the entries of a folder replace files. Only the lab's own side sets it.
	merge   bool
	single  bool    // the copy is of one file, and root is the destination's parent
	made    bool    // root did not exist before
	folders []entry // their modes are set last, since one may be read-only

	file    *renameio.PendingFile // the file being written
	current entry
}

func (r *receiver) begin(e entry) error {
	if err := r.publish(); err != nil {
		return err
	}
	if r.single {
		return errors.New("a second entry followed a single file")
	}
	if r.root == nil {
		dir := r.destination
		if r.single = !e.Mode.IsDir(); r.single {
			dir, e.Path = filepath.Dir(dir), []byte(filepath.Base(dir))
		}
		_, err := os.Lstat(dir)
		r.made = err != nil
		err = os.MkdirAll(dir, 0o755)
		if err == nil {
			r.root, err = os.OpenRoot(dir)
		}
		if err != nil {
			return err
		}
	}

	name := string(e.Path)
	if e.Mode.IsDir() {
		// A folder that was there keeps its mode.
		if r.made || name != "." && !r.exists(name) {
			r.folders = append(r.folders, e)
		}
		return r.root.MkdirAll(name, 0o700)
	}
	if r.exists(name) && !r.single && !r.merge {
		return fmt.Errorf("%s: %w", filepath.Join(r.destination, name), fs.ErrExist)
	}
	if e.Mode.Type() == fs.ModeSymlink {
		return renameio.SymlinkRoot(r.root, string(e.Target), name)
	}
	var err error
	if r.file, err = renameio.NewPendingFile(name, renameio.WithRoot(r.root)); err != nil {
		return err
	}
	r.current = e
	return r.file.Truncate(e.Size)
}

func (r *receiver) exists(name string) bool {
	_, err := r.root.Lstat(name)
	return err == nil
}

func (r *receiver) write(payload []byte) error {
	if r.file == nil || len(payload) < 8 {
		return errors.New("data arrived for no file")
	}
	offset, data := int64(binary.BigEndian.Uint64(payload)), payload[8:]
	if offset < 0 || offset > r.current.Size-int64(len(data)) {
		return fmt.Errorf("data arrived for beyond the end of %q", r.current.Path)
	}
	_, err := r.file.WriteAt(data, offset)
	return err
}

// publish gives the finished file its name.
func (r *receiver) publish() error {
	if r.file == nil {
		return nil
	}
	if err := r.file.Chmod(r.current.Mode.Perm()); err != nil {
		return err
	}
	if err := r.file.CloseAtomicallyReplace(); err != nil {
		return err
	}
	r.file = nil
	return nil
}

func (r *receiver) finish() error {
	if err := r.publish(); err != nil {
		return err
	}
	for _, folder := range slices.Backward(r.folders) {
		if err := r.root.Chmod(string(folder.Path), folder.Mode.Perm()); err != nil {
			return err
		}
	}
	return nil
}

// close removes what a failed copy left unfinished.
func (r *receiver) close() {
	if r.file != nil {
		_ = r.file.Cleanup()
	}
	if r.root != nil {
		_ = r.root.Close()
	}
}
