// Package vmclock reads a VMClock device through /dev/mem, since Linux has a driver for it only from 6.13 on.
package vmclock

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/clonecheck/clonecheck/guestagent/internal/devmem"
	"github.com/clonecheck/clonecheck/internal/lazy"
)

// ErrNoDevice means that the guest's firmware describes none.
var ErrNoDevice = errors.New("no VMClock device")

// Reading is the fields that tell of a restore. They are read without regard to the sequence count.
type Reading struct {
	// Known says that the page has the magic number and version 1, and is large enough for the rest.
	Known bool
	// HasGeneration is the flag which says that Generation is kept.
	HasGeneration      bool
	Sequence           uint32
	Marker, Generation uint64
}

// Device is the page, live. It stays mapped as long as the process lives.
type Device []byte

const fieldsEnd = 112

// Linux lists the range in a device's _CRS under the device's ACPI ID.
var resource = lazy.Regexp(`(?m)^ *([0-9a-f]{8,16})-[0-9a-f]+ : (?:AMZNC10C|VMCLOCK):`)

func find() (uint64, error) {
	if address, found := devmem.InDeviceTree("amazon,vmclock"); found {
		return address, nil
	}
	ranges, err := os.ReadFile("/proc/iomem")
	if err != nil {
		return 0, err
	}
	found := resource().FindSubmatch(ranges)
	if found == nil {
		return 0, ErrNoDevice
	}
	return strconv.ParseUint(string(found[1]), 16, 64)
}

// Open finds the device.
func Open() (Device, error) {
	address, err := find()
	if err != nil {
		return nil, err
	}
	page, err := devmem.Map(address, fieldsEnd)
	if err != nil {
		return nil, fmt.Errorf("mapping the VMClock page: %w", err)
	}
	return page, nil
}

// Read returns the zero Reading for a nil device.
func (d Device) Read() Reading {
	if d == nil {
		return Reading{}
	}
	const magic, hasGeneration = 0x4b4c4356, 1 << 8
	le := binary.LittleEndian
	return Reading{
		Known:         le.Uint32(d) == magic && le.Uint32(d[4:]) >= fieldsEnd && le.Uint16(d[8:]) == 1,
		HasGeneration: le.Uint64(d[24:])&hasGeneration != 0,
		Sequence:      le.Uint32(d[12:]), Marker: le.Uint64(d[16:]), Generation: le.Uint64(d[104:]),
	}
}
