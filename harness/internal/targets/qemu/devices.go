package qemu

import (
	"context"
	"fmt"
	"math"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
)

// deviceArgs adds the NIC, the balloon and the entropy device.
func deviceArgs(l external.Launch) (list []string) {
	if _, found := l.Device(adapter.NIC); found {
		// "-netdev stream" has the same framing, but came only with QEMU 7.2. The boot ROM is in a package of its own.
		// After an incoming migration QEMU sends RARP from mac=, whose default is the same in every VM.
		list = append(list, "-netdev", fmt.Sprintf("socket,id=link,fd=%d", external.LinkDescriptor), "-device", "virtio-net-pci,netdev=link,romfile=,mac="+l.MAC().String())
	}
	if _, found := l.Device(adapter.Balloon); found {
		list = append(list, "-device", "virtio-balloon-pci,id=balloon,guest-stats-polling-interval=1")
	}
	if rng, found := l.Device(adapter.RNG); found {
		device := "virtio-rng-pci"
		if rng.Rate > 0 {
			// QEMU limits bytes, of which Linux asks for a cache line at a time.
			const requestBytes = 64
			device += fmt.Sprintf(",max-bytes=%d,period=100", max(rng.Rate/10, 1)*requestBytes)
		}
		list = append(list, "-device", device)
	}
	return list
}

// SetBalloon names the memory that the guest is to keep.
func (d *driver) SetBalloon(ctx context.Context, size, ram int) error {
	return d.execute(ctx, "balloon", external.Object{"value": (ram - size) << 20}, nil)
}

func (d *driver) FreeBytes(ctx context.Context) (uint64, error) {
	var answer struct {
		Stats struct {
			// Before a report it is -1, signed or not by QEMU's version.
			Free float64 `json:"stat-free-memory"`
		} `json:"stats"`
	}
	err := d.execute(ctx, "qom-get", external.Object{"path": "/machine/peripheral/balloon", "property": "guest-stats"}, &answer)
	if free := answer.Stats.Free; free > 0 && free < math.MaxInt64 {
		return uint64(free), err
	}
	return 0, err
}
