package model

import "golang.org/x/arch/x86/x86asm"

// The kinds of access in a message.
const (
	reading   = 0
	writing   = 1
	executing = 2
)

// execute interprets the few instructions that the tests' guests use, and sets no arithmetic flag. Any
// other is an exit for an unsupported feature.
func (v *vp) execute() exit {
	linear, mode := v.reg(nameRIP), 64
	if !v.longMode() {
		linear, mode = linear+v.reg(nameCS), 16
	}
	code := v.memory(linear)
	if code == nil {
		return v.memoryExit(linear, linear, nil, executing)
	}
	inst, err := x86asm.Decode(code[:min(len(code), 15)], mode)
	if err != nil {
		return v.message(messageUnsupported, 0, 0)
	}
	next := v.reg(nameRIP) + uint64(inst.Len)
	var stopped exit
	switch inst.Op {
	case x86asm.IN, x86asm.OUT, x86asm.INSB, x86asm.INSW, x86asm.INSD, x86asm.OUTSB, x86asm.OUTSW, x86asm.OUTSD:
		return v.portInstruction(inst)
	case x86asm.UD2:
		return v.enterHandler(6)
	case x86asm.JMP:
		next += uint64(inst.Args[0].(x86asm.Rel))
	case x86asm.HLT:
		if !v.partition.hasAPIC || v.partition.driver.defects[ReportsHalt] {
			stopped = v.message(messageHalt, inst.Len, 0)
		}
		v.put(nameActivity, halted)
		v.apic.unnoticed = false
	case x86asm.MOV:
		stopped = v.move(inst, code)
	default:
		if !v.compute(inst) {
			stopped = v.message(messageUnsupported, 0, 0)
		}
	}
	if stopped == nil {
		v.put(nameRIP, next)
	}
	return stopped
}

// compute executes the instructions that never exit or jump.
func (v *vp) compute(inst x86asm.Inst) bool {
	pair := func(value uint64) {
		v.put(nameRAX, value&0xffffffff)
		v.put(nameRDX, value>>32)
	}
	switch operand := inst.Args[0]; inst.Op {
	case x86asm.INC:
		v.write(operand, v.read(operand)+1)
	case x86asm.PUSHFQ:
		v.push(v.reg(nameRFLAGS))
	case x86asm.POP:
		v.write(operand, le.Uint64(v.memory(v.reg(nameRSP))))
		v.put(nameRSP, v.reg(nameRSP)+8)
	case x86asm.STI:
		v.put(nameRFLAGS, v.reg(nameRFLAGS)|interruptsOn)
		v.put(nameBlocking, v.reg(nameBlocking)|shadowed)
	case x86asm.CPUID:
		result := v.cpuid(uint32(v.reg(nameRAX)), uint32(v.reg(nameRCX)), true)
		for i, name := range []uint32{nameRAX, nameRBX, nameRCX, nameRDX} {
			v.put(name, uint64(result[i]))
		}
	case x86asm.RDTSC:
		pair(v.tsc())
	case x86asm.RDMSR:
		pair(v.readMSR(uint32(v.reg(nameRCX))))
	case x86asm.WRMSR:
		v.writeMSR(uint32(v.reg(nameRCX)), v.reg(nameRDX)<<32|v.reg(nameRAX)&0xffffffff)
	case x86asm.XGETBV:
		pair(v.reg(nameXCR0))
	case x86asm.XSAVE64:
		v.xsave(v.memory(v.address(operand)))
	case x86asm.SGDT:
		v.storeTable(nameGDTR, operand)
	case x86asm.SIDT:
		v.storeTable(nameIDTR, operand)
	case x86asm.SLDT:
		v.write(operand, v.selector(nameLDTR))
	case x86asm.STR:
		v.write(operand, v.selector(nameTR))
	default:
		return false
	}
	return true
}

func (v *vp) storeTable(name uint32, operand x86asm.Arg) {
	to := v.memory(v.address(operand))
	le.PutUint16(to, uint16(v.registers[name][0]>>48))
	le.PutUint64(to[2:], v.registers[name][1])
}

func (v *vp) portInstruction(inst x86asm.Inst) exit {
	const stringFlag, repeatFlag = 1 << 3, 1 << 4
	switch inst.Op {
	case x86asm.IN:
		_, size := general(inst.Args[0])
		return v.portExit(v.read(inst.Args[1]), byte(size), inst.Len, reading)
	case x86asm.OUT:
		_, size := general(inst.Args[1])
		return v.portExit(v.read(inst.Args[0]), byte(size), inst.Len, writing)
	}
	form := map[x86asm.Op]struct{ size, access byte }{
		x86asm.INSB: {1, reading}, x86asm.INSW: {2, reading}, x86asm.INSD: {4, reading},
		x86asm.OUTSB: {1, writing}, x86asm.OUTSW: {2, writing}, x86asm.OUTSD: {4, writing},
	}[inst.Op]
	info := form.size | stringFlag
	for _, prefix := range inst.Prefix {
		if prefix&0xff == x86asm.PrefixREP {
			info |= repeatFlag
		}
	}
	return v.portExit(v.reg(nameRDX), info, inst.Len, form.access)
}

func (v *vp) move(inst x86asm.Inst, code []byte) exit {
	to, from := inst.Args[0], inst.Args[1]
	memory, access := from, byte(reading)
	if _, store := to.(x86asm.Mem); store {
		memory, access = to, writing
	} else if _, load := from.(x86asm.Mem); !load {
		v.write(to, v.read(from))
		return nil
	}
	linear := v.address(memory)
	physical, mapped := v.walk(linear)
	ram, local := v.partition.ram(physical), physical/page == v.reg(nameAPICBase)/page
	var word [8]byte
	switch {
	case !mapped:
		return v.message(messageTripleFault, 0, 0)
	case local && access == writing:
		v.writeAPIC(uint32(physical%page/16), uint32(v.read(from)))
	case local:
		v.write(to, uint64(v.readAPIC(uint32(physical%page/16))))
	case ram == nil:
		return v.memoryExit(linear, physical, code, access)
	case access == writing && v.partition.driver.defects[WritesBesideMapping]:
	case access == writing:
		le.PutUint64(word[:], v.read(from))
		copy(ram, word[:inst.MemBytes])
	default:
		copy(word[:inst.MemBytes], ram)
		v.write(to, le.Uint64(word[:]))
	}
	return nil
}

func (v *vp) address(operand x86asm.Arg) uint64 {
	memory := operand.(x86asm.Mem)
	if memory.Base == 0 {
		return uint64(memory.Disp)
	}
	return v.read(memory.Base) + uint64(memory.Disp)
}

// general returns a general register's name and size. Of the byte registers it knows AL, CL, DL and BL.
func general(operand x86asm.Arg) (name uint32, size int) {
	r := operand.(x86asm.Reg)
	for i, first := range []x86asm.Reg{x86asm.RAX, x86asm.EAX, x86asm.AX, x86asm.AL} {
		if r >= first {
			return nameRAX + uint32(r-first), 8 >> i
		}
	}
	panic("not a general register")
}

func (v *vp) read(operand x86asm.Arg) uint64 {
	r, isRegister := operand.(x86asm.Reg)
	switch {
	case !isRegister:
		return uint64(operand.(x86asm.Imm))
	case r >= x86asm.ES && r <= x86asm.GS:
		return v.selector(nameES + uint32(r-x86asm.ES))
	case r >= x86asm.CR0 && r <= x86asm.CR8:
		value, _ := v.getRegister(nameCR0 + map[x86asm.Reg]uint32{x86asm.CR2: 1, x86asm.CR3: 2, x86asm.CR4: 3, x86asm.CR8: 4}[r])
		return value[0]
	case r >= x86asm.DR0 && r <= x86asm.DR3:
		return v.reg(nameDR0 + uint32(r-x86asm.DR0))
	case r == x86asm.DR6 || r == x86asm.DR7:
		return v.reg(nameDR0 + 4 + uint32(r-x86asm.DR6))
	}
	name, size := general(r)
	return v.reg(name) << (64 - 8*size) >> (64 - 8*size)
}

func (v *vp) write(operand x86asm.Arg, value uint64) {
	name, size := general(operand)
	value = value << (64 - 8*size) >> (64 - 8*size)
	if size < 4 {
		value |= v.reg(name) >> (8 * size) << (8 * size)
	}
	v.put(name, value)
}
