package model

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Message types.
const (
	messageUnmapped    = 0x80000000
	messageTripleFault = 0x80000021
	messageUnsupported = 0x80000022
	messagePort        = 0x80010000
	messageHalt        = 0x80010007
)

// exit is a message for the VMM. Nil means that the VP carries on.
type exit []byte

const interruptsOn = 1 << 9

// run is MSHV_RUN_VP. It alternates between a few instructions and a real sleep, which a real signal ends.
// Signals that land elsewhere are lost, and so is the first that each call sees: it stands for one that
// arrived just before the call.
func (d *Driver) run(f file, arg []byte) (int, error) {
	v := f.vp
	if v.partition.frozen {
		return 0, d.violate("VP %d runs while time is frozen", v.index)
	}
	v.running = true
	defer func() { v.running = false }()
	for signals := 0; signals < 2 || d.defects[IgnoresSignals]; {
		for range 50 {
			if message := v.step(); message != nil {
				copy(arg, message)
				return 0, nil
			}
		}
		d.mu.Unlock()
		err := unix.Nanosleep(&unix.Timespec{Nsec: 500_000}, nil)
		d.mu.Lock()
		if errors.Is(err, unix.EINTR) {
			signals++
		}
	}
	return 0, unix.EINTR
}

// step takes an event or executes an instruction, unless the VP is asleep.
func (v *vp) step() exit {
	if v.reg(nameActivity)&awaitingStartup != 0 {
		return nil
	}
	v.fireTimers()
	pending, blocking := v.reg(nameInterruption), v.reg(nameBlocking)
	switch {
	case pending&1 != 0:
		v.put(nameInterruption, 0)
		if pending>>4&1 != 0 {
			return v.enterHandler(pending>>16&0xff, pending>>32)
		}
		return v.enterHandler(pending >> 16 & 0xff)
	case v.reg(nameActivity)&halted != 0 && v.apic.unnoticed:
	case blocking == 0 && v.apic.words[apicIRR]&nmiRequested != 0:
		v.apic.words[apicIRR] &^= nmiRequested
		v.put(nameBlocking, nmiBlocked)
		return v.enterHandler(2)
	case blocking&shadowed == 0 && v.reg(nameRFLAGS)&interruptsOn != 0:
		if vector, ok := v.apic.acknowledge(); ok {
			return v.enterHandler(uint64(vector))
		}
	}
	if v.reg(nameActivity)&halted != 0 {
		return nil
	}
	v.put(nameBlocking, blocking&^shadowed)
	v.partition.driver.executed++
	return v.execute()
}

// enterHandler goes through a 64-bit interrupt gate.
func (v *vp) enterHandler(vector uint64, errorCode ...uint64) exit {
	idt := v.registers[nameIDTR]
	gate := v.memory(idt[1] + 16*vector)
	if 16*vector+15 > idt[0]>>48 || len(gate) < 16 || gate[5]&0x80 == 0 {
		return v.message(messageTripleFault, 0, 0)
	}
	frame := []uint64{v.selector(nameSS), v.reg(nameRSP), v.reg(nameRFLAGS), v.selector(nameCS), v.reg(nameRIP)}
	v.put(nameRSP, v.reg(nameRSP)&^15)
	for _, word := range append(frame, errorCode...) {
		v.push(word)
	}
	v.put(nameRIP, uint64(le.Uint16(gate))|le.Uint64(gate[6:])<<16)
	v.put(nameRFLAGS, v.reg(nameRFLAGS)&^interruptsOn)
	v.put(nameActivity, 0)
	return nil
}

func (v *vp) selector(segment uint32) uint64 { return v.registers[segment][1] >> 32 & 0xffff }

func (v *vp) push(word uint64) {
	v.put(nameRSP, v.reg(nameRSP)-8)
	le.PutUint64(v.memory(v.reg(nameRSP)), word)
}

func (v *vp) longMode() bool { return v.reg(nameEFER)>>10&1 != 0 }

// walk translates a linear address. Paging means four levels.
func (v *vp) walk(linear uint64) (physical uint64, mapped bool) {
	const frame, large = 0x000ffffffffff000, 0x80
	if v.reg(nameCR0)>>31 == 0 {
		return linear, true
	}
	entry := v.reg(nameCR3)
	for shift := 39; ; shift -= 9 {
		table := v.partition.ram(entry&frame + linear>>shift&511*8)
		if table == nil || table[0]&1 == 0 {
			return 0, false
		}
		if entry = le.Uint64(table); shift == 12 || entry&large != 0 {
			return entry&frame + linear&(1<<shift-1), true
		}
	}
}

// memory returns RAM from a linear address on, or nil.
func (v *vp) memory(linear uint64) []byte {
	if physical, mapped := v.walk(linear); mapped {
		return v.partition.ram(physical)
	}
	return nil
}

// message starts a struct hv_message. What is not written stays rubbish, as in a page that is reused.
func (v *vp) message(kind uint32, length int, access byte) exit {
	m := make(exit, 256)
	for i := range m {
		m[i] = 0xcc
	}
	le.PutUint32(m, kind)
	le.PutUint32(m[16:], uint32(v.index))
	m[20], m[21] = byte(length)|byte(v.apic.words[apicTPR]&0xf0), access
	le.PutUint16(m[22:], uint16(v.reg(nameCR0)&1<<2|v.reg(nameEFER)>>10&1<<4))
	le.PutUint64(m[24:], v.registers[nameCS][0])
	le.PutUint64(m[32:], v.registers[nameCS][1])
	le.PutUint64(m[40:], v.reg(nameRIP))
	le.PutUint64(m[48:], v.reg(nameRFLAGS))
	return m
}

// portExit leaves RIP and every other register to the VMM. info has the size and the string flags.
func (v *vp) portExit(port uint64, info byte, length int, access byte) exit {
	if v.partition.driver.defects[ShortPortLength] {
		length = 0
	}
	m := v.message(messagePort, length, access)
	le.PutUint16(m[56:], uint16(port))
	m[58], m[59] = info, 0
	le.PutUint64(m[64:], v.reg(nameRAX))
	le.PutUint64(m[120:], v.reg(nameRCX))
	le.PutUint64(m[128:], v.reg(nameRSI))
	le.PutUint64(m[136:], v.reg(nameRDI))
	return m
}

// memoryExit has no instruction length. From one exit to the next it has all, one or none of the
// instruction's bytes, and the exact address, the page and the virtual address, or the page alone.
func (v *vp) memoryExit(linear, physical uint64, code []byte, access byte) exit {
	v.exits++
	m := v.message(messageUnmapped, 0, access)
	m[60], m[61] = byte(copy(m[80:96], code[:min(len(code), []int{16, 1, 0}[v.exits%3])])), 0
	if v.partition.driver.defects[NamesWrongPage] {
		physical += page
	}
	switch v.exits % 4 {
	case 1:
		physical &^= page - 1
	case 2:
		m[61], physical = 3, physical&^(page-1)
		le.PutUint64(m[64:], linear)
	}
	le.PutUint64(m[72:], physical)
	return m
}
