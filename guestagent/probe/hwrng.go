package probe

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
)

const (
	// RandomBlock is the length of one read of the entropy device. Linux asks the device for as much at a time.
	RandomBlock = 64
	keptBlocks  = 8
)

// Drawn is what the probe has read from the entropy device.
type Drawn struct {
	Blocks int
	// Last is the latest few blocks.
	Last []byte
	// Error is why the reads have ended.
	Error string
}

// hwrng reads in the background, because a device that has stalled blocks its reader for ever.
type hwrng struct {
	mu      sync.Mutex
	ordered sync.Cond
	wanted  int
	drawn   Drawn
}

// OpenRNG opens the virtio entropy device. The other operations on it must follow.
var OpenRNG = define("open-rng", func(s *server, _ None) (None, error) {
	if current, _ := os.ReadFile("/sys/class/misc/hw_random/rng_current"); !strings.HasPrefix(string(current), "virtio_rng") {
		return None{}, errors.New("the guest has no entropy device; its kernel needs CONFIG_HW_RANDOM_VIRTIO")
	}
	device, err := os.Open("/dev/hwrng")
	if err == nil {
		s.hwrng.ordered.L = &s.hwrng.mu
		go s.hwrng.read(device)
	}
	return None{}, err
})

func (h *hwrng) read(device io.Reader) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for block := make([]byte, RandomBlock); ; {
		for h.drawn.Blocks >= h.wanted {
			h.ordered.Wait()
		}
		h.mu.Unlock()
		_, err := io.ReadFull(device, block)
		h.mu.Lock()
		if err != nil {
			h.drawn.Error = err.Error()
			return
		}
		kept := h.drawn.Last[max(0, len(h.drawn.Last)-(keptBlocks-1)*RandomBlock):]
		h.drawn = Drawn{Blocks: h.drawn.Blocks + 1, Last: slices.Concat(kept, block)}
	}
}

// DrawBlocks starts to read that many more blocks, in place of any that are still to be read. It returns the count so far.
var DrawBlocks = define("draw-blocks", func(s *server, blocks int) (int, error) {
	s.hwrng.mu.Lock()
	defer s.hwrng.mu.Unlock()
	s.hwrng.wanted = s.hwrng.drawn.Blocks + blocks
	s.hwrng.ordered.Signal()
	return s.hwrng.drawn.Blocks, nil
})

// BlocksDrawn says how far DrawBlocks has come.
var BlocksDrawn = define("blocks-drawn", func(s *server, _ None) (Drawn, error) {
	s.hwrng.mu.Lock()
	defer s.hwrng.mu.Unlock()
	return s.hwrng.drawn, nil
})
