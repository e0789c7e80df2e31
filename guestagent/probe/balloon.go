package probe

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

// balloonPages counts the pages that the balloon's driver has taken, which it marks as offline. See
// https://docs.kernel.org/admin-guide/mm/pagemap.html.
func balloonPages() (pages int, err error) {
	const entrySize, offline = 8, 1 << 23
	file, err := os.Open("/proc/kpageflags")
	if err != nil {
		return 0, err
	}
	defer file.Close()
	for buffer := make([]byte, 16<<10); ; {
		size, err := file.Read(buffer)
		if errors.Is(err, io.EOF) {
			return pages, nil
		} else if err != nil {
			return 0, err
		}
		for entry := range slices.Chunk(buffer[:size], entrySize) {
			if binary.NativeEndian.Uint64(entry)&offline != 0 {
				pages++
			}
		}
	}
}

// BalloonPages returns the size of the balloon.
var BalloonPages = define("balloon-pages", func(*server, None) (int, error) {
	if bound, _ := filepath.Glob("/sys/bus/virtio/drivers/virtio_balloon/virtio*"); len(bound) == 0 {
		return 0, errors.New("the guest has no balloon; its kernel needs CONFIG_VIRTIO_BALLOON")
	}
	return balloonPages()
})

// BalloonCount is the size of the balloon in a count that began At that time after WatchBalloon.
type BalloonCount struct {
	At    time.Duration
	Pages int
}

type balloonWatch struct {
	mu     sync.Mutex
	counts []BalloonCount
}

// WatchBalloon counts the balloon's pages again and again, until it has that many. It returns at once.
var WatchBalloon = define("watch-balloon", func(s *server, size int) (None, error) {
	w, began := new(balloonWatch), time.Now()
	s.balloon.Store(w)
	go func() {
		for {
			at := time.Since(began)
			pages, err := balloonPages()
			if err != nil || pages >= size {
				return
			}
			w.mu.Lock()
			w.counts = append(w.counts, BalloonCount{at, pages})
			w.mu.Unlock()
		}
	}()
	return None{}, nil
})

// BalloonShortAfter returns the first count of WatchBalloon that began after a time and fell short, or nil.
var BalloonShortAfter = define("balloon-short-after", func(s *server, after time.Duration) (*BalloonCount, error) {
	w := s.balloon.Load()
	w.mu.Lock()
	defer w.mu.Unlock()
	if at := slices.IndexFunc(w.counts, func(c BalloonCount) bool { return c.At > after }); at >= 0 {
		return new(w.counts[at]), nil
	}
	return nil, nil
})
