package probe

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mdlayher/vsock"
	"golang.org/x/sys/unix"
)

func (s *server) firstPages(count int) ([]byte, error) {
	if count < 1 || count > len(s.memory)/pageSize {
		return nil, errors.New("so many pages were not filled")
	}
	return s.memory[:count*pageSize], nil
}

// ZeroMemory clears the first pages of the buffer that FillMemory made.
var ZeroMemory = define("zero-memory", func(s *server, count int) (None, error) {
	pages, err := s.firstPages(count)
	clear(pages)
	return None{}, err
})

// CheckZeros counts those of the buffer's first pages that are not all zeros.
var CheckZeros = define("check-zeros", func(s *server, count int) (wrong int, _ error) {
	pages, err := s.firstPages(count)
	for page := range slices.Chunk(pages, pageSize) {
		if bytes.Count(page, []byte{0}) != pageSize {
			wrong++
		}
	}
	return wrong, err
})

// What WatchMemory writes to the console.
const (
	RightPage = "{+}"
	// WrongPage is one byte, ASCII's NAK, since the VMM may end the guest a moment later.
	WrongPage = "\x15"
)

// WatchStride is the distance in pages from one reading of WatchMemory to the next, which is more than a huge page.
const WatchStride = 521

// Watch is the argument of WatchMemory.
type Watch struct {
	Key      uint64
	Interval time.Duration
}

// WatchMemory reads one page of the buffer after another for as long as the guest lives, and reports on each. Once
// it is going, it needs no other memory than it has used already.
var WatchMemory = define("watch-memory", func(s *server, watch Watch) (None, error) {
	if _, err := s.firstPages(1); err != nil {
		return None{}, err
	}
	console, err := openConsole()
	if err != nil {
		return None{}, err
	}
	marks := map[bool][]byte{true: []byte(RightPage), false: []byte(WrongPage)}
	go func() {
		for page := 0; ; page = (page + WatchStride) % (len(s.memory) / pageSize) {
			end := (page + 1) * pageSize
			_, _ = unix.Write(console, marks[binary.LittleEndian.Uint64(s.memory[end-8:]) == stamp(watch.Key, end)]) // The host waits for marks.
			time.Sleep(watch.Interval)
		}
	}()
	return None{}, nil
})

// LeaveUnread connects to a vsock port of the host, and never reads. What the host sends stays where the device put it.
var LeaveUnread = define("leave-unread", func(s *server, port uint32) (_ None, err error) {
	if s.unread, err = vsock.Dial(vsock.Host, port, nil); err != nil {
		return None{}, fmt.Errorf("connecting to the host: %w", err)
	}
	return None{}, nil
})

// UnreadMagic starts each record that a case sends to LeaveUnread.
const UnreadMagic = "unread!!"
