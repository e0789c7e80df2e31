package observer

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// operand returns the path of the file that a call is about, with the links in its directory resolved.
func (t thread) operand(call fileCall, args [6]uint64) (string, error) {
	if call.action == Attach {
		return t.socketPath(args[call.path], args[call.path+1])
	}
	base := "cwd"
	if call.fd != absent && int32(args[call.fd]) != unix.AT_FDCWD {
		base = fmt.Sprint("fd/", int32(args[call.fd]))
	}
	if call.path == absent {
		return os.Readlink(t.path(base))
	}
	path, err := t.readString(args[call.path], unix.PathMax)
	if err != nil {
		return "", err
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(t.path(base), path)
	}
	dir, err := filepath.EvalSymlinks(filepath.Dir(path))
	return filepath.Join(dir, filepath.Base(path)), err
}

// socketPath reads a struct sockaddr_un.
func (t thread) socketPath(address, length uint64) (string, error) {
	var family uint16
	if err := t.read(address, &family); err != nil {
		return "", err
	}
	header := uint64(binary.Size(family))
	if family != unix.AF_UNIX || length <= header {
		return "", errors.New("not the path of a Unix socket")
	}
	return t.readString(address+header, min(length-header, unix.PathMax))
}

func (t thread) readString(address, longest uint64) (string, error) {
	memory, err := os.Open(t.path("mem"))
	if err != nil {
		return "", err
	}
	defer memory.Close()
	text := make([]byte, longest)
	// The read ends early at the end of a mapping.
	n, err := memory.ReadAt(text, int64(address))
	if n == 0 {
		return "", err
	}
	text, _, _ = bytes.Cut(text[:n], []byte{0})
	return string(text), nil
}

func (t thread) belongsTo(pid int) bool {
	_, err := os.Stat(fmt.Sprintf("/proc/%d/task/%d", pid, t))
	return err == nil
}
