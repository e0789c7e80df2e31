package matrix

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/reports/internal/files"
	"github.com/clonecheck/clonecheck/reports/internal/text"
)

const (
	maxFileSize    = 2 << 20
	maxRunEvidence = 128 << 20
)

// copyEvidence copies the run's logs to folder and points its cases at the copies. Each copy ends in .txt, so
// that no web server offers what a guest wrote as a page. A log that is missing, or beyond the run's budget,
// stays listed without a link.
func (r *run) copyEvidence(ctx context.Context, folder string) error {
	budget := maxRunEvidence
	copied := map[string]bool{}
	for i := range r.Cases {
		if err := ctx.Err(); err != nil {
			return err
		}
		source := r.parts[r.origin[i]]
		names := slices.Clone(r.Cases[i].Evidence.Files)
		r.Cases[i].Evidence.Files = names
		for j, name := range names {
			target := fmt.Sprintf("logs-%d/%s.txt", r.origin[i]+1, name)
			if !copied[target] {
				if budget <= 0 || !isLog(name) || !files.Present(source.dir, name) {
					continue
				}
				size, err := copyEnd(source.dir, name, filepath.Join(folder, target))
				if err != nil {
					return fmt.Errorf("%s: copy the log %s: %w", source.name, text.Line(name), err)
				}
				budget -= size
				copied[target] = true
			}
			names[j] = target
		}
	}
	return nil
}

// isLog keeps a report from publishing whatever else happens to lie beside it.
func isLog(name string) bool {
	return !strings.Contains("/"+name, "/.") && (strings.HasPrefix(name, "cases/") || strings.HasSuffix(name, ".log"))
}

// copyEnd copies a file, or the end of a long one, which is where a log tells what went wrong.
func copyEnd(dir, name, target string) (size int, err error) {
	f, err := os.OpenInRoot(dir, name)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	omitted := max(info.Size()-maxFileSize, 0)
	data, err := io.ReadAll(io.NewSectionReader(f, omitted, maxFileSize))
	if err != nil {
		return 0, err
	}
	if omitted > 0 {
		data = fmt.Appendf(nil, "[the first %d bytes are left out]\n%s", omitted, data)
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o777); err != nil {
		return 0, err
	}
	return len(data), os.WriteFile(target, data, 0o666)
}
