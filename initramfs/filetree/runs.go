package filetree

import (
	"io"
	"sort"
)

// Run is a piece of a file's contents, which starts At there and at Offset in the host's file.
type Run struct{ At, Offset, Size int64 }

// scattered reads runs that are in order, and zeros between and after them.
type scattered struct {
	file io.ReaderAt
	runs []Run
}

func (s scattered) ReadAt(p []byte, at int64) (int, error) {
	clear(p)
	end := at + int64(len(p))
	first := sort.Search(len(s.runs), func(i int) bool { return s.runs[i].At+s.runs[i].Size > at })
	for _, run := range s.runs[first:] {
		if run.At >= end {
			break
		}
		from, to := max(at, run.At), min(end, run.At+run.Size)
		if n, err := s.file.ReadAt(p[from-at:to-at], run.Offset+from-run.At); int64(n) < to-from {
			return 0, err
		}
	}
	return len(p), nil
}
