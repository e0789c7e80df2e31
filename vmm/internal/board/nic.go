package board

import (
	"fmt"
	"net"
	"path/filepath"

	"github.com/clonecheck/clonecheck/vmm/internal/device/nic"
)

var nicSlot = newSlot("NIC", 1, func(c Config) bool { return c.Link != "" }, (*Board).newNIC)

func (b *Board) newNIC(interrupt func()) (statefulDevice[nic.State], error) {
	dir, err := openSocketDir(filepath.Dir(b.config.Link))
	if err != nil {
		return nil, err
	}
	defer dir.close()
	link, err := net.DialUnix("unix", nil, dir.address(filepath.Base(b.config.Link)))
	if err != nil {
		return nil, fmt.Errorf("its link %s must be a Unix socket on which a program listens: %w", b.config.Link, err)
	}
	return nic.New(nic.Config{Memory: b.config.Memory, Interrupt: interrupt, Link: link}), nil
}
