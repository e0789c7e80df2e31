package probe

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// OpenDisk opens the disk that has DiskLabel. It returns what the guest's kernel lacks for that, if anything.
var OpenDisk = define("open-disk", func(s *server, _ None) (lacks string, err error) {
	if _, err := os.Stat("/sys/bus/virtio/drivers/virtio_blk"); err != nil {
		return "CONFIG_VIRTIO_BLK", nil
	}
	if s.disk, err = openDisk(); errors.Is(err, unix.ENOSYS) {
		return "CONFIG_AIO", nil
	}
	return "", err
})

// StartDisk writes numbered blocks in the background, and then reads all slots back. No operation waits for the disk,
// so that a disk which hangs differs from a guest which does.
var StartDisk = define("start-disk", func(s *server, load DiskLoad) (None, error) {
	d := s.disk
	d.stop.Store(false)
	d.update(func(status *DiskStatus) {
		*status = DiskStatus{Device: filepath.Base(d.direct.Name()), Written: status.Written}
	})
	go func() {
		err := d.run(load)
		d.update(func(status *DiskStatus) {
			if status.Ended = true; err != nil {
				status.Error = err.Error()
			}
		})
	}()
	return None{}, nil
})

// StopDisk ends the writing after its current round.
var StopDisk = define("stop-disk", func(s *server, _ None) (None, error) {
	s.disk.stop.Store(true)
	return None{}, nil
})

// WatchDisk says how far StartDisk has got.
var WatchDisk = define("watch-disk", func(s *server, _ None) (now DiskStatus, _ error) {
	s.disk.update(func(status *DiskStatus) { now = *status })
	return now, nil
})

// DiskLoad is the argument of StartDisk.
type DiskLoad struct {
	Owner, Rounds int
	// Cached writes through the page cache, and syncs each round.
	Cached bool
}

// DiskStatus is the result of WatchDisk.
type DiskStatus struct {
	// Device is the disk's name in /dev.
	Device string
	// Written counts the blocks whose writes have been acknowledged.
	Written int
	Ended   bool
	// Error is that of a failed request, and Wrong the reads that did not return the last write. Either ends the writing.
	Error string
	Wrong []WrongSlot
	// Told is what the disk should hold. It is set after an orderly end.
	Told *DiskRing
}

// WrongSlot is a slot that does not hold the last block which was written to it.
type WrongSlot struct {
	Slot        int
	Told, Found DiskBlock
}

func (w WrongSlot) String() string {
	return fmt.Sprintf("slot %d has %v in place of %v", w.Slot, w.Found, w.Told)
}

// Differences compares the ring that a guest was told of with another.
func (r *DiskRing) Differences(found DiskRing) (wrong []WrongSlot) {
	for slot, told := range r {
		if found[slot] != told {
			wrong = append(wrong, WrongSlot{slot, told, found[slot]})
		}
	}
	return wrong
}

// testDisk reads each slot before it writes that again, so that no fault is overwritten unseen.
type testDisk struct {
	direct, cached *os.File
	aio            aioContext
	// buffers has a block to write and one to read for each request of a round.
	buffers []byte
	told    DiskRing
	next    int
	stop    atomic.Bool

	mu     sync.Mutex
	status DiskStatus
}

func openDisk() (d *testDisk, err error) {
	d = &testDisk{}
	if d.cached, err = findDisk(); err != nil {
		return nil, err
	}
	if d.direct, err = os.OpenFile(d.cached.Name(), os.O_RDWR|unix.O_DIRECT, 0); err != nil {
		return nil, err
	}
	// A page fault in io_submit would send a round to the device in two parts.
	const flags = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_POPULATE
	if d.buffers, err = unix.Mmap(-1, 0, 2*DiskRound*DiskBlockBytes, unix.PROT_READ|unix.PROT_WRITE, flags); err != nil {
		return nil, err
	}
	d.aio, err = newAIOContext(2 * DiskRound)
	return d, err
}

func findDisk() (*os.File, error) {
	paths, _ := filepath.Glob("/dev/vd*")
	for _, path := range paths {
		file, err := os.OpenFile(path, os.O_RDWR, 0)
		if err != nil {
			continue
		}
		label := make([]byte, len(DiskLabel))
		if _, err := file.ReadAt(label, DiskRingBytes); err == nil && bytes.Equal(label, []byte(DiskLabel)) {
			return file, nil
		}
		file.Close()
	}
	return nil, fmt.Errorf("none of the virtio disks %v is the writable image that the boot named", paths)
}

func (d *testDisk) update(change func(*DiskStatus)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change(&d.status)
}

func (d *testDisk) run(load DiskLoad) error {
	wrong, err := d.exchange(nil, d.next)
	for round := 0; round < load.Rounds && !d.stop.Load() && wrong == nil && err == nil; round++ {
		wrong, err = d.writeRound(load)
	}
	if wrong == nil && err == nil {
		wrong, err = d.readBack(load.Cached)
	}
	d.update(func(status *DiskStatus) {
		if status.Wrong = wrong; wrong == nil && err == nil {
			status.Told = new(d.told)
		}
	})
	return err
}

func (d *testDisk) buffer(index int) []byte { return d.buffers[index*DiskBlockBytes:][:DiskBlockBytes] }

func slotOffset(number int) int64 { return int64(DiskSlot(number)) * DiskBlockBytes }

// writeRound writes the next blocks, and reads the slots of the round after them meanwhile.
func (d *testDisk) writeRound(load DiskLoad) (wrong []WrongSlot, err error) {
	var writes []*aioRequest
	for i := range DiskRound {
		number := d.next + i
		block := NewDiskBlock(number, load.Owner)
		block.encode(d.buffer(i))
		d.told[DiskSlot(number)] = block
		if !load.Cached {
			writes = append(writes, newAIORequest(aioWrite, d.direct, d.buffer(i), slotOffset(number)))
		} else if _, err := d.cached.WriteAt(d.buffer(i), slotOffset(number)); err != nil {
			return nil, err
		}
	}
	if wrong, err = d.exchange(writes, d.next+DiskRound); err == nil && load.Cached {
		err = d.cached.Sync()
	}
	if err == nil {
		d.next += DiskRound
		d.update(func(status *DiskStatus) { status.Written = d.next })
	}
	return wrong, err
}

// exchange submits the writes, if there are any, in turn with direct reads of a round's slots.
func (d *testDisk) exchange(writes []*aioRequest, first int) (wrong []WrongSlot, _ error) {
	var requests []*aioRequest
	for i := range DiskRound {
		if writes != nil {
			requests = append(requests, writes[i])
		}
		// A read that is acknowledged and never made must not pass for one of zeros.
		TornBlock.encode(d.buffer(DiskRound + i))
		requests = append(requests, newAIORequest(aioRead, d.direct, d.buffer(DiskRound+i), slotOffset(first+i)))
	}
	if err := d.aio.run(requests); err != nil {
		return nil, err
	}
	for i := range DiskRound {
		slot := DiskSlot(first + i)
		if found := decodeDiskBlock(d.buffer(DiskRound + i)); found != d.told[slot] {
			wrong = append(wrong, WrongSlot{slot, d.told[slot], found})
		}
	}
	return wrong, nil
}

// readBack flushes the disk and reads every slot from it, and from the page cache too if that was written.
func (d *testDisk) readBack(cached bool) (wrong []WrongSlot, _ error) {
	if err := d.direct.Sync(); err != nil {
		return nil, err
	}
	for first := 0; first < DiskSlots; first += DiskRound {
		more, err := d.exchange(nil, first)
		if wrong = append(wrong, more...); err != nil {
			return wrong, err
		}
	}
	if wrong != nil || !cached {
		return wrong, nil
	}
	data := new([DiskRingBytes]byte)
	if _, err := d.cached.ReadAt(data[:], 0); err != nil {
		return nil, err
	}
	return d.told.Differences(DecodeDiskRing(data)), nil
}
