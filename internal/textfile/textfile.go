// Package textfile reads the text files that users write.
package textfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns the text of at most limit bytes of input, with each line ending as \n. The input is UTF-8, or
// whatever its byte order mark says. The caller names the file in any error.
func Read(input io.Reader, limit int64) (string, error) {
	data, err := io.ReadAll(io.LimitReader(input, limit+1))
	if err != nil {
		return "", withoutPath(err)
	}
	if int64(len(data)) > limit {
		return "", fmt.Errorf("too large: the limit is %s", humanize.IBytes(uint64(limit)))
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	if err != nil {
		return "", err
	}
	if strings.ContainsRune(text, 0) {
		return "", errors.New("it holds NUL bytes: save it as UTF-8, or as UTF-16 with a byte order mark")
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), nil
}

// ReadFile is Read for the file at path. A missing file gives an error that is fs.ErrNotExist.
func ReadFile(path string, limit int64) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", withoutPath(err)
	}
	defer file.Close()
	return Read(file, limit)
}

func withoutPath(err error) error {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		return pathError.Err
	}
	return err
}
