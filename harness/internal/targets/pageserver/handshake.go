package pageserver

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// region is Firecracker's GuestRegionUffdMapping.
type region struct {
	Address  uint64 `json:"base_host_virt_addr"`
	Size     uint64 `json:"size"`
	Offset   uint64 `json:"offset"`
	PageSize uint64 `json:"page_size"`
}

// receive reads the VMM's one message: its regions as JSON, with the userfaultfd attached to the first byte.
func receive(conn *net.UnixConn, fileSize uint64) (userfaultfd, []region, error) {
	first, control := make([]byte, 1), make([]byte, unix.CmsgSpace(4))
	n, controlBytes, _, _, err := conn.ReadMsgUnix(first, control)
	if err != nil {
		return 0, nil, err
	}
	var fds []int
	if messages, _ := unix.ParseSocketControlMessage(control[:controlBytes]); len(messages) == 1 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	if len(fds) == 0 {
		return 0, nil, errors.New("the VMM sent no userfaultfd")
	}
	regions, err := parseRegions(io.MultiReader(strings.NewReader(string(first[:n])), conn), fileSize)
	if err == nil {
		// A blocking userfaultfd cannot be polled.
		err = unix.SetNonblock(fds[0], true)
	}
	if err != nil {
		// The descriptor stays open. Its last close would let the VMM read zeros.
		return 0, nil, err
	}
	return userfaultfd(fds[0]), regions, nil
}

func parseRegions(message io.Reader, fileSize uint64) (regions []region, err error) {
	if err := json.NewDecoder(io.LimitReader(message, 1<<20)).Decode(&regions); err != nil {
		return nil, fmt.Errorf("the VMM's list of regions: %w", err)
	}
	for _, r := range regions {
		switch {
		case !slices.Contains([]uint64{4 << 10, 16 << 10, 64 << 10, 2 << 20}, r.PageSize):
			return nil, fmt.Errorf("the VMM has pages of %d bytes", r.PageSize)
		case (r.Address|r.Size)%r.PageSize != 0 || r.Address+r.Size < r.Address:
			return nil, fmt.Errorf("the VMM's region of %d bytes at %#x is not a range of whole pages", r.Size, r.Address)
		case r.Offset > fileSize || r.Size > fileSize-r.Offset:
			return nil, fmt.Errorf("the file is truncated: it has %d bytes, and the guest needs %d from offset %d", fileSize, r.Size, r.Offset)
		}
	}
	return regions, nil
}
