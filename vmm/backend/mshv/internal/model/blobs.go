package model

import (
	"slices"

	"golang.org/x/sys/unix"
)

type component struct{ number, size, offset, flags uint32 }

// components lists the processor's XSAVE components: AVX, perhaps MPX, PKRU, CET and AMX.
func (d *Driver) components() []component {
	all := []component{{2, 256, 576, 0}, {9, 8, 2688, 0}, {11, 16, 0, 1}, {12, 24, 0, 1}, {17, 64, 2752, 2}, {18, 8192, 2816, 6}}
	if d.defects[HasMPX] {
		all = slices.Insert(all, 1, component{3, 64, 960, 0}, component{4, 64, 1024, 0})
	}
	return all
}

const supervisorComponents = 0x1800

func (d *Driver) xsaveLayout() uint64 {
	layout := uint64(1<<63 | 3)
	for _, c := range d.components() {
		layout |= 1 << c.number
	}
	return layout
}

func (d *Driver) newXSAVE() []byte {
	size := 896 + 64 + 8192
	if d.defects[HasMPX] {
		size += 128
	}
	area := make([]byte, size)
	le.PutUint16(area, 0x37f)
	le.PutUint32(area[24:], 0x1f80)
	le.PutUint64(area[520:], d.xsaveLayout())
	return area
}

// xsave writes the standard form, as the XSAVE instruction does. AMX is never enabled.
func (v *vp) xsave(to []byte) {
	area, enabled := v.blobs[1], v.reg(nameXCR0)
	copy(to, area[:512])
	le.PutUint64(to[512:], le.Uint64(area[512:])&enabled)
	from := uint32(576)
	for _, c := range v.partition.driver.components() {
		if c.number <= 9 && enabled>>c.number&1 != 0 {
			copy(to[c.offset:], area[from:from+c.size])
		}
		from += c.size
	}
}

// stateBuffer checks a struct mshv_get_set_vp_state, and returns the part of the buffer that is used.
func (d *Driver) stateBuffer(v *vp, arg []byte) ([]byte, error) {
	kind, offered, address := arg[0], le.Uint32(arg[4:]), le.Uint64(arg[8:])
	if int(kind) >= len(v.blobs) || !zero(arg[1:4]) || offered == 0 || offered%page != 0 || address%page != 0 {
		return nil, d.violate("a state buffer of type %d is not whole, aligned pages", kind)
	}
	size := len(v.blobs[kind])
	if kind == 0 {
		size = page
	}
	le.PutUint32(arg[4:], uint32(size))
	if size > int(offered) {
		return nil, d.violate("a state buffer of type %d has %d bytes, below %d", kind, offered, size)
	}
	buffer := userMemory(address, int(offered))
	if buffer == nil {
		return nil, unix.EFAULT
	}
	v.fireTimers()
	return buffer[:size], nil
}

func (d *Driver) getState(f file, arg []byte) (int, error) {
	buffer, err := d.stateBuffer(f.vp, arg)
	switch {
	case err != nil:
		return 0, err
	case arg[0] == 0:
		f.vp.saveAPIC(buffer)
	default:
		copy(buffer, f.vp.blobs[arg[0]])
	}
	return 0, nil
}

func (d *Driver) setState(f file, arg []byte) (int, error) {
	buffer, err := d.stateBuffer(f.vp, arg)
	switch {
	case err != nil:
		return 0, err
	case arg[0] == 0:
		f.vp.loadAPIC(buffer)
	case arg[0] == 1 && le.Uint64(buffer[520:]) != d.xsaveLayout():
		return 0, unix.EINVAL
	case arg[0] == 4 && d.defects[ForgetsSyntheticTimers]:
	default:
		copy(f.vp.blobs[arg[0]], buffer)
	}
	return 0, nil
}
