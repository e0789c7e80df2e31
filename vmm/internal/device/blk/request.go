package blk

import (
	"errors"

	"github.com/clonecheck/clonecheck/vmm/internal/device/virtio"
)

// A request is a header, its data and a byte of status, in any buffers (section 5.2.6).
const (
	headerSize = 16

	typeRead, typeWrite, typeFlush = 0, 1, 4

	statusOK, statusIOError, statusUnsupported = 0, 1, 2
)

// serve returns an error only for a request that has no room for an answer.
func (d *Device) serve(request, reply *virtio.Chain) (written int, _ error) {
	if request.Len() < headerSize || reply.Len() < 1 {
		return 0, errors.New("a request lacks its header or its status")
	}
	var header [headerSize]byte
	request.Get(header[:])
	sector, room := le.Uint64(header[8:]), reply.Len()
	status := byte(statusUnsupported)
	switch le.Uint32(header[:]) {
	case typeRead:
		status = d.transfer(reply, room-1, sector, d.config.Image.ReadAt)
	case typeWrite:
		if status = d.transfer(request, request.Len(), sector, d.config.Image.WriteAt); status == statusOK && !d.transport.Negotiated(featureFlush) {
			// A driver that cannot flush may take each completed write for a stable one.
			status = statusOf(d.config.Image.Sync())
		}
	case typeFlush:
		status = statusOf(d.config.Image.Sync())
	}
	// The used length counts only the bytes that were written from the start, with no gap.
	if reply.Len() == 1 {
		written = room
	}
	for reply.Len() > 1 {
		reply.Next(reply.Len() - 1)
	}
	reply.Put([]byte{status})
	return written, nil
}

// transfer moves the next length bytes of a chain from or to the image.
func (d *Device) transfer(data *virtio.Chain, length int, sector uint64, move func([]byte, int64) (int, error)) (status byte) {
	if length%SectorSize != 0 || length > maxSegments*maxSegmentBytes || sector > d.config.Sectors || uint64(length/SectorSize) > d.config.Sectors-sector {
		return statusIOError
	}
	for offset := int64(sector) * SectorSize; length > 0; {
		part := data.Next(length)
		if n, _ := move(part, offset); n < len(part) {
			return statusIOError
		}
		offset, length = offset+int64(len(part)), length-len(part)
	}
	return statusOK
}

func statusOf(err error) byte {
	if err != nil {
		return statusIOError
	}
	return statusOK
}
