package network

import (
	"bytes"
	"context"
	"encoding/binary"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"github.com/clonecheck/clonecheck/guestagent/internal/devmem"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// device is a virtio-net device that has a MAC, as it was at the prepare. Its driver reads that only once.
// See https://docs.oasis-open.org/virtio/virtio/v1.3/virtio-v1.3.html.
type device struct {
	// path is its folder in sysfs, or "" for any other NIC.
	path string
	// mac is nil if the guest does not let the agent read it.
	mac net.HardwareAddr
	// reset is nil unless the device shows a new MAC only after a reset.
	reset *reset
	// announces is VIRTIO_NET_F_GUEST_ANNOUNCE.
	announces bool
}

func findDevice(p *port) device {
	const featureMAC, featureAnnounce = 5, 21
	path, _ := filepath.EvalSymlinks(filepath.Join("/sys/class/net", p.name(), "device"))
	features, _ := os.ReadFile(filepath.Join(path, "features"))
	if !strings.HasPrefix(filepath.Base(path), "virtio") || len(features) <= featureAnnounce {
		return device{}
	}
	announces := features[featureAnnounce] == '1'
	if features[featureMAC] != '1' {
		return device{announces: announces}
	}
	return device{path, readConfigMAC(path), planReset(p), announces}
}

// readDevice returns the device's MAC, or nil if it has none that the source did not have.
func (p *port) readDevice(ctx context.Context) (net.HardwareAddr, error) {
	if p.device.path == "" {
		return nil, nil
	}
	source := *p.nic().Attrs()
	isNew := func(mac net.HardwareAddr) bool {
		return len(mac) > 0 && mac[0]&1 == 0 && !protocol.MAC(mac).IsZero() &&
			!bytes.Equal(mac, source.HardwareAddr) && !bytes.Equal(mac, source.PermHWAddr) && !bytes.Equal(mac, p.device.mac)
	}
	switch mac := readConfigMAC(p.device.path); {
	case isNew(mac):
		return mac, nil
	case p.device.reset == nil:
		return nil, nil
	case p.device.reset.obstacle != "":
		note(ctx, "%s has a MAC that the agent made: QEMU shows its own only after a reset, which would disturb %s", p.name(), p.device.reset.obstacle)
		return nil, nil
	}
	if err := p.resetDevice(); err != nil || !isNew(p.nic().Attrs().HardwareAddr) {
		return nil, err
	}
	return p.nic().Attrs().HardwareAddr, nil
}

// readConfigMAC reads the first field of the device's configuration.
func readConfigMAC(path string) net.HardwareAddr {
	// On its virt machine, QEMU 10.0 aborts in virtio_address_space_lookup at such a read. It shows a new MAC only after a reset anyway.
	if runtime.GOARCH == "arm64" && onQEMU() {
		return nil
	}
	transport := filepath.Dir(path)
	if config, err := os.OpenFile(filepath.Join(transport, "config"), os.O_RDWR, 0); err == nil {
		defer config.Close()
		return readPCI(config)
	}
	return readMMIO(filepath.Base(transport))
}

// readPCI goes through the capability VIRTIO_PCI_CAP_PCI_CFG, which Linux leaves unused (section 4.1.4.9).
func readPCI(config *os.File) net.HardwareAddr {
	const barField, offsetField, dataField = 4, 8, 16
	space := make([]byte, 256)
	if _, err := config.ReadAt(space, 0); err != nil {
		return nil
	}
	fields, window := findCapabilities(space)
	if fields == 0 || window == 0 {
		return nil
	}
	if _, err := config.WriteAt(space[fields+barField:][:1], int64(window+barField)); err != nil {
		return nil
	}
	mac := make(net.HardwareAddr, len(protocol.MAC{}))
	for i := range mac {
		offset := binary.LittleEndian.Uint32(space[fields+offsetField:]) + uint32(i)
		offsetAndLength := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, offset), 1)
		if _, err := config.WriteAt(offsetAndLength, int64(window+offsetField)); err != nil {
			return nil
		}
		if _, err := config.ReadAt(mac[i:i+1], int64(window+dataField)); err != nil {
			return nil
		}
	}
	return mac
}

// findCapabilities returns the offsets of VIRTIO_PCI_CAP_DEVICE_CFG and VIRTIO_PCI_CAP_PCI_CFG in 256 bytes, or zeros.
func findCapabilities(space []byte) (fields, window int) {
	const first, vendor, deviceConfig, pciConfig, size, most = 0x34, 0x09, 4, 5, 16, 48
	for at, n := int(space[first]), 0; at != 0 && at+size <= len(space) && n < most; at, n = int(space[at+1]), n+1 {
		switch {
		case space[at] != vendor:
		case space[at+3] == deviceConfig && fields == 0:
			fields = at
		case space[at+3] == pciConfig && window == 0:
			window = at
		}
	}
	return fields, window
}

// mapped holds each view of a device's registers, since such a view lasts.
var mapped sync.Map

// readMMIO reads a byte at a time, as section 4.2.2.2 demands.
func readMMIO(name string) net.HardwareAddr {
	const configOffset = 0x100
	view, found := mapped.Load(name)
	if !found {
		ranges, _ := os.ReadFile("/proc/iomem")
		var registers []byte
		if base := findRange(string(ranges), name); base != 0 {
			registers, _ = devmem.Map(base+configOffset, len(protocol.MAC{})) // CONFIG_IO_STRICT_DEVMEM forbids it.
		}
		view = registers
		mapped.Store(name, view)
	}
	var mac net.HardwareAddr
	for _, value := range view.([]byte) { // One append would copy with wider loads.
		mac = append(mac, value)
	}
	return mac
}

// findRange returns where a device's range in /proc/iomem starts, or zero.
func findRange(ranges, name string) uint64 {
	for line := range strings.Lines(ranges) {
		if fields := strings.Fields(line); len(fields) >= 3 && fields[2] == name {
			first, _, _ := strings.Cut(fields[0], "-")
			base, _ := strconv.ParseUint(first, 16, 63)
			return base
		}
	}
	return 0
}
