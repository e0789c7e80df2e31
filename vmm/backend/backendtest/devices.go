package backendtest

import (
	"context"
	"errors"
	"time"

	"github.com/clonecheck/clonecheck/vmm/backend"
)

const (
	written uint64 = 0x1122334455667788
	answer  uint64 = 0xf1e2d3c4b5a69788
)

func answering(access) (uint64, error) { return answer, nil }

func low(value uint64, size int) uint64 { return value & (^uint64(0) >> (64 - 8*size)) }

// afterRead is RAX, which held written, after a read of answer. Only a 32-bit result clears the rest.
func afterRead(size int) uint64 {
	if size >= 4 {
		return low(answer, size)
	}
	return written - low(written, size) + low(answer, size)
}

func checkPorts(s *suite) {
	s.checkAccesses(access{Address: devicePort}, backend.RDX, opOutBySize, opInBySize)
}

func checkMMIO(s *suite) {
	s.checkAccesses(access{Memory: true, Address: deviceAddress + 0x128}, backend.RBX, opStoreAtRBX, opLoadAtRBX)
}

// checkAccesses writes and reads a device at each size. Its address goes in the register pointer.
func (s *suite) checkAccesses(target access, pointer backend.Register, writes, reads map[int][]byte) {
	var p payload
	var want []access
	p.set(pointer, target.Address)
	for size := range writes {
		p.set(backend.RAX, written)
		p.emit(writes[size]...)
		p.emit(reads[size]...)
		p.store(resultsAddress+8*uint64(size), backend.RAX)
		target.Size = size
		write := target
		write.Write, write.Value = true, low(written, size)
		want = append(want, write, target)
	}
	p.finish()
	m := s.boot(s.host.CPU, &p)
	s.Equal(want, m.run(0, answering))
	for size := range reads {
		s.Equal(afterRead(size), m.word(resultsAddress+8*uint64(size)), "RAX after a read of %d bytes", size)
	}
}

func checkStringPorts(s *suite) {
	const count = 6
	var p payload
	p.set(backend.RDX, devicePort)
	p.set(backend.RDI, resultsAddress)
	p.set(backend.RCX, count)
	p.emit(opREPINSB...)
	p.set(backend.RSI, resultsAddress)
	p.set(backend.RCX, count/2)
	p.emit(opREPOUTSW...)
	p.finish()

	var next uint64
	got := s.boot(s.host.CPU, &p).run(0, func(access) (uint64, error) { next++; return next, nil })
	var want []access
	for range count {
		want = append(want, access{Address: devicePort, Size: 1})
	}
	for _, value := range []uint64{0x0201, 0x0403, 0x0605} {
		want = append(want, access{Write: true, Address: devicePort, Size: 2, Value: value})
	}
	s.Equal(want, got)
}

func checkBusError(s *suite) {
	broken := errors.New("the device broke")
	for _, instruction := range [][]byte{opInBySize[1], opOutBySize[1], opLoadAtRBX[4], opStoreAtRBX[4]} {
		var p payload
		p.set(backend.RDX, devicePort)
		p.set(backend.RBX, deviceAddress)
		p.emit(instruction...)
		p.finish()
		r := s.boot(s.host.CPU, &p).start(context.Background(), 0, func(access) (uint64, error) { return 0, broken })
		s.ErrorIs(r.wait(), broken)
		s.False(r.yielded, "the VP ran on after the error")
	}
}

func checkShutdown(s *suite) {
	m := s.boot(s.host.CPU, &payload{code: opUD2})
	m.edit(0, func(state *backend.Portable) { state.Segments.IDT.Limit = 0 })
	s.ErrorIs(m.start(context.Background(), 0, nil).wait(), backend.ErrShutdown)
}

// checkCancelDuringRun stops VPs that would never exit by themselves. The short delays aim at the moment
// between a backend's look at the context and its entry to the guest.
func checkCancelDuringRun(s *suite) {
	var spinning, halting payload
	spinning.increment(backend.RAX)
	spinning.jump(0)
	halting.emit(opHLT...)
	halting.jump(0)
	m := s.boot(s.host.CPU, &spinning, &halting, nil)
	for vp := range m.vps {
		for delay := range 40 {
			r := m.start(context.Background(), vp, nil)
			time.Sleep(time.Duration(delay*delay) * time.Microsecond)
			r.stop()
		}
		r := m.start(context.Background(), vp, nil)
		r.requireIdle("Run must not return before its context is done")
		r.stop()
	}
	s.NotZero(m.save(0).Portable.General.Registers[backend.RAX], "the spinning VP never ran")
}

// checkAccessesHappenOnce has the guest echo numbers from a port to memory-mapped space and back. It is
// stopped inside each kind of access in turn, and every other time is moved to a new partition.
func checkAccessesHappenOnce(s *suite) {
	var p payload
	p.set(backend.RDX, devicePort)
	p.set(backend.RBX, deviceAddress)
	loop := len(p.code)
	p.emit(opInBySize[4]...)
	p.emit(opStoreAtRBX[4]...)
	p.emit(opLoadAtRBX[4]...)
	p.emit(opOutBySize[4]...)
	p.increment(backend.R15)
	p.jump(loop)

	m := s.boot(s.host.CPU, &p)
	var got []access
	var served uint64
	for round := range 40 {
		ctx, cancel := context.WithCancel(context.Background())
		stopAt := served + 1 + uint64(round%7)
		r := m.start(ctx, 0, func(access) (uint64, error) {
			if served++; served >= stopAt {
				cancel()
			}
			return served, nil
		})
		s.NoError(r.wait())
		cancel()
		s.NotEmpty(r.accesses, "the VP did not run again")
		got = append(got, r.accesses...)
		if round%2 == 1 {
			m = m.clone()
		}
	}
	for i, a := range got {
		want := access{Memory: i%4 == 1 || i%4 == 2, Write: i%2 == 1, Address: devicePort, Size: 4}
		if want.Memory {
			want.Address = deviceAddress
		}
		if want.Write {
			want.Value = uint64(i)
		}
		s.Equal(want, a, "access %d: one was lost or repeated", i)
	}
	s.InDelta(len(got)/4, m.save(0).Portable.General.Registers[backend.R15], 1, "the guest's count of its loops")
}
