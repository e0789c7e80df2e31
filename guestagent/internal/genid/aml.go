package genid

import (
	"bytes"
	"encoding/binary"
	"errors"
)

// The AML opcodes that an address is made of.
const (
	zeroOp    = 0x00
	oneOp     = 0x01
	bytePfx   = 0x0a
	wordPfx   = 0x0b
	dwordPfx  = 0x0c
	qwordPfx  = 0x0e
	nameOp    = "\x08"
	packageOp = "\x12"
)

// qemuIDOffset is where QEMU puts the ID in the page that VGIA names.
const qemuIDOffset = 40

// findAddress finds the ID's physical address in a definition block. It is no AML interpreter: it knows
// an ADDR that is a constant package, and QEMU's ADDR method, which adds a constant to VGIA.
func findAddress(table []byte) (uint64, error) {
	device := -1
	for _, id := range []string{"VMGENCTR", "VM_Gen_Counter", "VM_GEN_COUNTER"} {
		if device = bytes.Index(table, []byte(id)); device >= 0 {
			break
		}
	}
	if device < 0 {
		return 0, ErrNoDevice
	}
	if _, rest, found := bytes.Cut(table, []byte(nameOp+"VGIA")); found {
		if page, _, ok := integer(rest); ok && page != 0 && page < 1<<52 {
			return page + qemuIDOffset, nil
		}
	}
	// ADDR normally follows the device's ID, but the order of names is free.
	for _, scope := range [][]byte{table[device:], table} {
		if _, rest, found := bytes.Cut(scope, []byte(nameOp+"ADDR"+packageOp)); found {
			if address, ok := halves(rest); ok {
				return address, nil
			}
		}
	}
	return 0, errors.New("the generation ID device's ADDR is not a package of two constants")
}

// halves reads the body of Package(){low, high}.
func halves(body []byte) (uint64, bool) {
	if len(body) == 0 {
		return 0, false
	}
	count := 1 + int(body[0]>>6) // The top bits give the number of further length bytes.
	if len(body) <= count || body[count] != 2 {
		return 0, false
	}
	low, rest, lowOK := integer(body[count+1:])
	high, _, highOK := integer(rest)
	address := high<<32 | low
	return address, lowOK && highOK && address != 0
}

func integer(aml []byte) (value uint64, rest []byte, ok bool) {
	if len(aml) == 0 {
		return 0, nil, false
	}
	if aml[0] == zeroOp || aml[0] == oneOp {
		return uint64(aml[0]), aml[1:], true
	}
	size := map[byte]int{bytePfx: 1, wordPfx: 2, dwordPfx: 4, qwordPfx: 8}[aml[0]]
	if size == 0 || len(aml) <= size {
		return 0, nil, false
	}
	var wide [8]byte
	copy(wide[:], aml[1:1+size])
	return binary.LittleEndian.Uint64(wide[:]), aml[1+size:], true
}
