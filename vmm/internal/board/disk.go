package board

import "github.com/clonecheck/clonecheck/vmm/internal/device/blk"

var diskSlot = newSlot("disk", 0, func(c Config) bool { return c.Disk.Image != nil }, func(b *Board, interrupt func()) (statefulDevice[blk.State], error) {
	config := b.config.Disk
	config.Memory, config.Interrupt = b.config.Memory, interrupt
	return blk.New(config), nil
})
