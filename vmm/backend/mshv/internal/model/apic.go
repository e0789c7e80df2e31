package model

import (
	"math/bits"
	"time"
)

// Registers of the local APIC, by their xAPIC offset divided by 16.
const (
	apicID       = 0x02
	apicTPR      = 0x08
	apicLDR      = 0x0d
	apicSpurious = 0x0f
	apicISR      = 0x10
	apicIRR      = 0x20
	apicICR      = 0x30
	apicTimer    = 0x32
	apicInitial  = 0x38
	apicCurrent  = 0x39
	apicDivider  = 0x3e

	// apicHiddenErrors is a free slot, for the blob's one word that has no register.
	apicHiddenErrors = 0x3f
	// nmiRequested is where Hyper-V keeps a pending NMI, in the first word of the IRR.
	nmiRequested = 1 << 2
)

// blobOffsets places the registers in the APIC's blob, apart from its three bitmaps.
var blobOffsets = map[uint32]int{
	apicID: 0, 0x03: 4, apicLDR: 8, 0x0e: 12, apicSpurious: 16, 0x28: 116, 0x31: 120, apicICR: 124, apicTimer: 128,
	0x33: 132, 0x34: 136, 0x35: 140, 0x36: 144, 0x37: 148, 0x2f: 152, apicHiddenErrors: 156, apicInitial: 160,
	apicCurrent: 164, apicDivider: 168, 0x0c: 172,
}

func blobOffset(register uint32) (int, bool) {
	if register >= apicISR && register < apicIRR+8 {
		return 20 + 4*int(register-apicISR), true
	}
	offset, saved := blobOffsets[register]
	return offset, saved
}

type apic struct {
	words [64]uint32
	// counted is the time at which words[apicCurrent] was right.
	counted time.Duration
	// unnoticed says that a halted VP does not know of what is pending. Only a delivery while time runs tells it.
	unnoticed bool
}

func (v *vp) resetAPIC() {
	const x2APICMode, masked = 1 << 10, 1 << 16
	a, id := &v.apic, uint32(v.reg(nameAPICID))
	*a = apic{}
	a.words[apicID], a.words[0x03], a.words[apicSpurious] = id<<24, 0x50014, 0xff
	if v.reg(nameAPICBase)&x2APICMode != 0 {
		a.words[apicID], a.words[apicLDR] = id, id>>4<<16|1<<(id&15)
	}
	for entry := apicTimer; entry < apicInitial; entry++ {
		a.words[entry] = masked
	}
}

func (v *vp) apicTime() time.Duration {
	if v.partition.driver.defects[CountsWhileFrozen] {
		return time.Since(v.partition.created)
	}
	return v.partition.elapsed()
}

// fireTimers brings the one-shot countdown and the first synthetic timer up to date.
func (v *vp) fireTimers() {
	a := &v.apic
	code := a.words[apicDivider]&3 | a.words[apicDivider]>>1&4
	period := time.Second / apicHertz << ((code + 1) & 7)
	ticks := int64((v.apicTime() - a.counted) / period)
	a.counted += time.Duration(ticks) * period
	if current := &a.words[apicCurrent]; ticks < int64(*current) {
		*current -= uint32(ticks)
	} else if *current != 0 {
		*current = 0
		if entry := a.words[apicTimer]; entry>>16&1 == 0 {
			v.request(entry & 0xff)
		}
	}

	const enabledDirect = 1 | 1<<12
	timer := v.blobs[4]
	config := le.Uint64(timer[8:])
	if config&enabledDirect == enabledDirect && !v.partition.frozen && v.partition.reference() >= le.Uint64(timer[16:]) {
		timer[8] &^= 1
		v.request(uint32(config >> 4 & 0xff))
	}
}

func (v *vp) saveAPIC(blob []byte) {
	clear(blob)
	for register, word := range v.apic.words {
		if offset, saved := blobOffset(uint32(register)); saved {
			le.PutUint32(blob[offset:], word)
		}
	}
}

// loadAPIC clears the task priority, which the blob lacks.
func (v *vp) loadAPIC(blob []byte) {
	a := &v.apic
	*a = apic{counted: v.apicTime(), unnoticed: true}
	for register := range a.words {
		if offset, saved := blobOffset(uint32(register)); saved {
			a.words[register] = le.Uint32(blob[offset:])
		}
	}
	if v.partition.driver.defects[RestartsCountdown] {
		a.words[apicCurrent] = a.words[apicInitial]
	}
}

func (v *vp) readAPIC(register uint32) uint32 { return v.apic.words[register&63] }

func (v *vp) writeAPIC(register, word uint32) {
	a := &v.apic
	a.words[register&63] = word
	switch register {
	case apicInitial:
		a.words[apicCurrent], a.counted = word, v.apicTime()
	case apicICR:
		v.sendIPI(word, uint64(a.words[apicICR+1]>>24))
	}
}

func (v *vp) sendIPI(command uint32, destination uint64) {
	v.partition.deliver(command>>8&7, command>>11&1 != 0, destination, command&0xff)
}

func (v *vp) request(vector uint32) bool {
	accepted := v.apic.words[apicSpurious]>>8&1 != 0 && vector >= 16
	if accepted {
		v.apic.words[apicIRR+vector/32] |= 1 << (vector % 32)
		v.apic.unnoticed = v.partition.frozen
	}
	return accepted
}

// deliver says whether any APIC took the interrupt. Logical destinations are flat.
func (p *partition) deliver(kind uint32, logical bool, destination uint64, vector uint32) (accepted bool) {
	const nmi, initialize, startup = 4, 5, 6
	for _, v := range p.vps {
		if logical && uint64(v.apic.words[apicLDR]>>24)&destination == 0 || !logical && v.reg(nameAPICID) != destination {
			continue
		}
		switch kind {
		case nmi:
			v.apic.words[apicIRR] |= nmiRequested
			v.apic.unnoticed = p.frozen
		case initialize:
			v.put(nameActivity, awaitingStartup)
		case startup:
			if v.reg(nameActivity)&awaitingStartup != 0 && !p.driver.defects[IgnoresStartup] {
				v.registers[nameCS] = [2]uint64{uint64(vector) << 12, 0xffff | uint64(vector)<<40 | 0x9b<<48}
				v.put(nameRIP, 0)
				v.put(nameActivity, 0)
			}
		default:
			if !v.request(vector) {
				continue
			}
		}
		accepted = true
	}
	return accepted
}

func (a *apic) highest(bitmap int) uint32 {
	for i := 7; i >= 0; i-- {
		if word := a.words[bitmap+i]; word != 0 {
			return uint32(32*i + bits.Len32(word) - 1)
		}
	}
	return 0
}

// acknowledge moves the next interrupt into service, if its priority allows.
func (a *apic) acknowledge() (vector uint32, ok bool) {
	vector = a.highest(apicIRR)
	if vector>>4 <= max(a.highest(apicISR), a.words[apicTPR])>>4 {
		return 0, false
	}
	a.words[apicIRR+vector/32] &^= 1 << (vector % 32)
	a.words[apicISR+vector/32] |= 1 << (vector % 32)
	return vector, true
}
