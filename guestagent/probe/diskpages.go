package probe

import "errors"

// DiskPages is the argument of CopyPages.
type DiskPages struct {
	Pages  int
	ToDisk bool
}

// CopyPages moves the first pages of FillMemory's buffer to or from the disk that OpenDisk has opened. The I/O is
// direct, so in a read only the device writes to them.
var CopyPages = define("copy-pages", func(s *server, move DiskPages) (None, error) {
	pages, err := s.firstPages(move.Pages)
	if err != nil || s.disk == nil {
		return None{}, errors.Join(err, errors.New("the pages or the disk are not ready"))
	}
	transfer := s.disk.direct.ReadAt
	if move.ToDisk {
		transfer = s.disk.direct.WriteAt
	}
	// The disk's ring and label come first.
	_, err = transfer(pages, 2*DiskRingBytes)
	return None{}, err
})
