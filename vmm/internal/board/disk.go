package board

import "github.com/clonecheck/clonecheck/vmm/internal/device/blk"

var (
	diskSlot         = newDiskSlot("disk", 0, func(c Config) blk.Config { return c.Disk })
	readOnlyDiskSlot = newDiskSlot("read-only disk", 2, func(c Config) blk.Config { return c.ReadOnlyDisk })
)

func newDiskSlot(name string, number uint8, disk func(Config) blk.Config) slot {
	return newSlot(name, number, func(c Config) bool { return disk(c).Image != nil }, func(b *Board, interrupt func()) (statefulDevice[blk.State], error) {
		config := disk(b.config)
		config.Memory, config.Interrupt = b.config.Memory, interrupt
		return blk.New(config), nil
	})
}
