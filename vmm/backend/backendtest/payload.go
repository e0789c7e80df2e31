package backendtest

import (
	"encoding/binary"

	"github.com/clonecheck/clonecheck/vmm/backend"
)

var le = binary.LittleEndian

// payload is 64-bit machine code. The package's documentation lists all that it may contain.
type payload struct{ code []byte }

// Instructions without operands, or with fixed ones.
var (
	opCPUID      = []byte{0x0f, 0xa2}
	opHLT        = []byte{0xf4}
	opPOPRAX     = []byte{0x58}
	opPUSHFQ     = []byte{0x9c}
	opRDMSR      = []byte{0x0f, 0x32}
	opRDTSC      = []byte{0x0f, 0x31}
	opREPINSB    = []byte{0xf3, 0x6c}
	opREPOUTSW   = []byte{0x66, 0xf3, 0x6f}
	opSLDT       = []byte{0x0f, 0x00, 0xc0}
	opSTI        = []byte{0xfb}
	opSTR        = []byte{0x0f, 0x00, 0xc8}
	opUD2        = []byte{0x0f, 0x0b}
	opWRMSR      = []byte{0x0f, 0x30}
	opXGETBV     = []byte{0x0f, 0x01, 0xd0}
	opInBySize   = map[int][]byte{1: {0xec}, 2: {0x66, 0xed}, 4: {0xed}}
	opOutBySize  = map[int][]byte{1: {0xee}, 2: {0x66, 0xef}, 4: {0xef}}
	opLoadAtRBX  = map[int][]byte{1: {0x8a, 0x03}, 2: {0x66, 0x8b, 0x03}, 4: {0x8b, 0x03}, 8: {0x48, 0x8b, 0x03}}
	opStoreAtRBX = map[int][]byte{1: {0x88, 0x03}, 2: {0x66, 0x89, 0x03}, 4: {0x89, 0x03}, 8: {0x48, 0x89, 0x03}}
)

const rexW = 0x48

func (p *payload) emit(code ...byte) { p.code = append(p.code, code...) }

// set is MOV r, value.
func (p *payload) set(r backend.Register, value uint64) {
	p.emit(rexW|byte(r>>3), 0xb8|byte(r&7))
	p.code = le.AppendUint64(p.code, value)
}

// absolute emits an instruction whose memory operand is address.
func (p *payload) absolute(field byte, address uint64, opcode ...byte) {
	p.emit(append(opcode, field<<3|0b100, 0x25)...)
	p.code = le.AppendUint32(p.code, uint32(address))
}

func (p *payload) store(address uint64, r backend.Register) {
	p.absolute(byte(r&7), address, rexW|byte(r>>3)<<2, 0x89)
}

// storePair stores EDX:EAX. It spoils the four bytes that follow.
func (p *payload) storePair(address uint64) {
	p.store(address, backend.RAX)
	p.store(address+4, backend.RDX)
}

func (p *payload) storeGDT(address uint64) { p.absolute(0, address, 0x0f, 0x01) }
func (p *payload) storeIDT(address uint64) { p.absolute(1, address, 0x0f, 0x01) }
func (p *payload) xsave(address uint64)    { p.absolute(4, address, rexW, 0x0f, 0xae) }

func (p *payload) increment(r backend.Register) { p.emit(rexW|byte(r>>3), 0xff, 0xc0|byte(r&7)) }

// These three move a register to RAX.
func (p *payload) readControl(n byte) {
	if n >= 8 {
		p.emit(0x44)
	}
	p.emit(0x0f, 0x20, 0xc0|n&7<<3)
}
func (p *payload) readDebug(n byte)    { p.emit(0x0f, 0x21, 0xc0|n<<3) }
func (p *payload) readSelector(n byte) { p.emit(rexW, 0x8c, 0xc0|n<<3) }

// jump goes to an offset in the payload.
func (p *payload) jump(target int) {
	p.emit(0xe9)
	p.code = le.AppendUint32(p.code, uint32(target-len(p.code)-4))
}

func (p *payload) readMSR(index uint32) {
	p.set(backend.RCX, uint64(index))
	p.emit(opRDMSR...)
}

func (p *payload) writeMSR(index uint32, value uint64) {
	p.set(backend.RCX, uint64(index))
	p.set(backend.RAX, value&0xffffffff)
	p.set(backend.RDX, value>>32)
	p.emit(opWRMSR...)
}

func (p *payload) writeAPIC(register int, value uint32) {
	p.set(backend.RBX, apicAddress+uint64(register)*16)
	p.set(backend.RAX, uint64(value))
	p.emit(opStoreAtRBX[4]...)
}

// yield ends the VP's Run. The next one carries on from here.
func (p *payload) yield() {
	p.set(backend.RDX, yieldPort)
	p.emit(opOutBySize[1]...)
}

// finish yields for ever.
func (p *payload) finish() {
	start := len(p.code)
	p.yield()
	p.jump(start)
}

// report records value as the event that the VP came to, and finishes.
func (p *payload) report(value uint64) {
	p.set(backend.RAX, value)
	p.store(eventSlot, backend.RAX)
	p.finish()
}
