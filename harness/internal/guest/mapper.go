package guest

import (
	"encoding/binary"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// segment is a line of a device-mapper table. Each starts where the one before ends.
type segment struct {
	sectors        int64
	target, params string
}

// mapDevice is `dmsetup create`, through the ioctls of include/uapi/linux/dm-ioctl.h. It returns the device's path.
func mapDevice(name string, flags uint32, table ...segment) (string, error) {
	control, err := os.OpenFile("/dev/mapper/control", os.O_RDWR, 0)
	if err != nil {
		return "", err
	}
	defer control.Close()
	var targets []byte
	var start int64
	for _, s := range table {
		// The text ends with a NUL, and the next struct is aligned.
		params := append([]byte(s.params), make([]byte, 8-len(s.params)%8)...)
		spec := unix.DmTargetSpec{Sector_start: uint64(start), Length: uint64(s.sectors), Next: uint32(unix.SizeofDmTargetSpec + len(params))}
		copy(spec.Target_type[:], s.target)
		targets, _ = binary.Append(targets, binary.NativeEndian, spec) // It has a fixed size.
		targets, start = append(targets, params...), start+s.sectors
	}
	var header unix.DmIoctl
	// Without DM_SUSPEND_FLAG, the last one resumes the device.
	for _, request := range []uintptr{unix.DM_DEV_CREATE, unix.DM_TABLE_LOAD, unix.DM_DEV_SUSPEND} {
		header = unix.DmIoctl{
			Version: [3]uint32{unix.DM_VERSION_MAJOR}, Flags: flags,
			Data_size: uint32(unix.SizeofDmIoctl + len(targets)), Data_start: unix.SizeofDmIoctl, Target_count: uint32(len(table)),
		}
		copy(header.Name[:], name)
		message, _ := binary.Append(nil, binary.NativeEndian, header) // It has a fixed size.
		message = append(message, targets...)
		if err := ioctl(control, request, message); err != nil {
			return "", fmt.Errorf("making the device %s, at ioctl %#x: %w", name, request, err)
		}
		_, _ = binary.Decode(message, binary.NativeEndian, &header) // It was encoded from that.
	}
	return fmt.Sprint("/dev/dm-", unix.Minor(header.Dev)), nil
}

// resize extends a mounted ext4 file system.
func resize(root *os.File, blocks uint64) error {
	const resizeFS = 0x40086610
	return os.NewSyscallError("EXT4_IOC_RESIZE_FS", ioctl(root, resizeFS, binary.NativeEndian.AppendUint64(nil, blocks)))
}
