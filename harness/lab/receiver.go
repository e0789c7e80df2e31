package lab

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// receiver writes the entries of one copy. Their names are untrusted, so all of it goes through an
// os.Root, which no ".." or link can leave.
type receiver struct {
	destination string
	root        *os.Root
	single      bool    // the copy is of one file, and root is the destination's parent
	folders     []entry // their modes are set last, since one may be read-only

	file      *os.File // the file being written, under the name temporary
	temporary string
	current   entry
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
		err := os.MkdirAll(dir, 0o755)
		if err == nil {
			r.root, err = os.OpenRoot(dir)
		}
		if err != nil {
			return err
		}
	}

	name := string(e.Path)
	if e.Mode.IsDir() {
		r.folders = append(r.folders, e)
		return r.root.MkdirAll(name, 0o700)
	}
	r.current, r.temporary = e, filepath.Join(filepath.Dir(name), ".copy-"+rand.Text())
	if e.Mode.Type() == fs.ModeSymlink {
		return r.root.Symlink(string(e.Target), r.temporary)
	}
	var err error
	if r.file, err = r.root.OpenFile(r.temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
		return err
	}
	return r.file.Truncate(e.Size)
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

// publish gives the finished file or link its name.
func (r *receiver) publish() error {
	if file := r.file; file != nil {
		r.file = nil
		if err := errors.Join(file.Chmod(r.current.Mode.Perm()), file.Close()); err != nil {
			return err
		}
	}
	if r.temporary != "" {
		if err := r.root.Rename(r.temporary, string(r.current.Path)); err != nil {
			return err
		}
		r.temporary = ""
	}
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
		_ = r.file.Close()
	}
	if r.temporary != "" {
		_ = r.root.Remove(r.temporary)
	}
	if r.root != nil {
		_ = r.root.Close()
	}
}
