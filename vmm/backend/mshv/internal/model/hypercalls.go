package model

import "golang.org/x/sys/unix"

// hypercall describes one call's layout. A rep call has a header and then elements, and its output has
// one result for each.
type hypercall struct {
	name                    string
	header, element, output int
	// serve gets the header and one element, and returns a status.
	serve func(p *partition, header, element, output []byte) uint16
}

var hypercalls = map[uint16]hypercall{
	0x44: {"GET_PARTITION_PROPERTY", 16, 0, 8, func(p *partition, in, _, out []byte) uint16 {
		value, status := p.getProperty(le.Uint32(in[8:]))
		le.PutUint64(out, value)
		return status
	}},
	0x45: {"SET_PARTITION_PROPERTY", 24, 0, 0, func(p *partition, in, _, _ []byte) uint16 {
		return p.setProperty(le.Uint32(in[8:]), le.Uint64(in[16:]))
	}},
	0x50: {"GET_VP_REGISTERS", 16, 4, 16, onVP(func(v *vp, in, element, out []byte) uint16 {
		if !zero(in[12:]) {
			return badParameter
		}
		value, status := v.getRegister(le.Uint32(element))
		le.PutUint64(out, value[0])
		le.PutUint64(out[8:], value[1])
		return status
	})},
	0x51: {"SET_VP_REGISTERS", 16, 32, 0, onVP(func(v *vp, in, element, _ []byte) uint16 {
		if !zero(in[12:]) || !zero(element[4:16]) {
			return badParameter
		}
		return v.setRegister(le.Uint32(element), [2]uint64{le.Uint64(element[16:]), le.Uint64(element[24:])})
	})},
	0x91: {"REGISTER_INTERCEPT_RESULT", 60, 0, 0, onVP(func(v *vp, in, _, _ []byte) uint16 {
		if le.Uint32(in[12:]) != 2 || !zero(in[26:28]) {
			return badParameter
		}
		o := override{leaf: le.Uint32(in[16:]), subleaf: le.Uint32(in[20:]), specific: in[24] != 0, always: in[25] != 0}
		for i := range o.value {
			o.value[i], o.mask[i] = le.Uint32(in[28+8*i:]), le.Uint32(in[32+8*i:])
		}
		v.overrides = append(v.overrides, o)
		return success
	})},
	0x94: {"ASSERT_VIRTUAL_INTERRUPT", 32, 0, 0, func(p *partition, in, _, _ []byte) uint16 {
		kind, flags, vector := le.Uint32(in[8:]), le.Uint32(in[12:]), le.Uint32(in[24:])
		if flags&^3 != 0 || !zero(in[28:]) || kind > 1 && vector != 0 {
			_ = p.driver.violate("an interrupt has reserved bits set, or a vector that its type lacks")
			return badParameter
		}
		switch defects := p.driver.defects; {
		case defects[DropsInterrupts] || p.deliver(kind, flags&2 != 0, le.Uint64(in[16:]), vector):
			return success
		case defects[DeniesUnaccepted]:
			return accessDenied
		}
		return operationDenied
	}},
	0xf4: {"GET_VP_CPUID_VALUES", 24, 24, 16, onVP(func(v *vp, in, element, out []byte) uint16 {
		if v.partition.driver.defects[NoCPUIDCall] {
			return unknownCall
		}
		for i, word := range v.cpuid(le.Uint32(element), le.Uint32(element[4:]), in[12]&2 != 0) {
			le.PutUint32(out[4*i:], word)
		}
		return success
	})},
}

func onVP(serve func(v *vp, header, element, output []byte) uint16) func(*partition, []byte, []byte, []byte) uint16 {
	return func(p *partition, header, element, output []byte) uint16 {
		v := p.vps[int(le.Uint32(header[8:]))]
		if v == nil {
			return noSuchVP
		}
		return serve(v, header, element, output)
	}
}

// passThrough is MSHV_ROOT_HVCALL.
func (d *Driver) passThrough(f file, call Call, arg []byte) error {
	h, known := hypercalls[le.Uint16(arg)]
	reps, inSize, outSize := int(le.Uint16(arg[2:])), int(le.Uint16(arg[4:])), int(le.Uint16(arg[6:]))
	switch {
	case !known:
		return d.violate("hypercall %#x is not passed through", le.Uint16(arg))
	case !zero(arg[8:16]):
		return d.violate("%s has a status or reserved bytes on entry", h.name)
	case (reps > 0) != (h.element > 0) || inSize != h.header+reps*h.element || outSize != h.output*max(reps, 1):
		return d.violate("%s has %d elements, %d bytes in and %d out", h.name, reps, inSize, outSize)
	case max(inSize, outSize) > page || (outSize == 0) != (le.Uint64(arg[24:]) == 0):
		return d.violate("%s has more than a page of data, or a stray output pointer", h.name)
	case h.name == "SET_PARTITION_PROPERTY" && f.vp != nil:
		return d.violate("%s on a VP's descriptor", h.name)
	}
	in, out := userMemory(le.Uint64(arg[16:]), inSize), []byte{}
	if outSize > 0 {
		out = userMemory(le.Uint64(arg[24:]), outSize)
	}
	if in == nil || out == nil {
		return unix.EFAULT
	}

	call.Name, call.Hypercall, call.Reps = h.name, true, reps
	// The hypervisor runs out of memory now and then, half way through a rep call.
	fault := OutOfMemory
	if d.hypercalls++; d.hypercalls%7 != 0 {
		fault = d.fault(call)
	}
	limit, status := max(reps, 1), uint16(success)
	switch {
	case fault == OutOfMemory:
		limit, status = reps/2, needsMemory
	case fault == HypervisorError:
		limit, status = reps/2, operationFailed
	case fault == ShortCount && reps > 0:
		limit--
	case fault != NoFault:
		return unix.EIO
	}
	// The driver copies out the whole of a page that it never cleared.
	for i := range out {
		out[i] = 0xa5
	}
	done := 0
	for ; done < limit; done++ {
		if result := h.serve(f.partition, in[:h.header], in[h.header+done*h.element:][:h.element], out[done*h.output:][:h.output]); result != success {
			status = result
			break
		}
	}
	le.PutUint16(arg[2:], uint16(min(done, reps)))
	le.PutUint16(arg[8:], status)
	switch status {
	case success:
		return nil
	case needsMemory:
		return unix.EAGAIN
	}
	return unix.EIO
}
