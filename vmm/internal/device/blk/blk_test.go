package blk

import (
	"bytes"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/vmm/internal/guestmem"
)

// The driver follows the specification, and shares no constant with the device.
const (
	sectors, queueSize                 = 8, 8
	descriptorsAt, availableAt, usedAt = 0x1000, 0x1100, 0x1200
	headerAt, statusAt, dataAt         = 0x2000, 0x2100, 0x3000
	next, writable                     = 1, 2
	read, write, flush                 = 0, 1, 4
)

// memoryImage panics on an access that is not within it.
type memoryImage struct {
	data  [sectors * 512]byte
	syncs int
	err   error
}

func (m *memoryImage) ReadAt(p []byte, at int64) (int, error) {
	return copy(p, m.data[at:][:len(p)]), nil
}

func (m *memoryImage) WriteAt(p []byte, at int64) (int, error) {
	if m.err != nil {
		return 0, m.err
	}
	return copy(m.data[at:][:len(p)], p), nil
}

func (m *memoryImage) Sync() error {
	m.syncs++
	return m.err
}

type descriptor struct {
	address uint64
	length  uint32
	flags   uint16
}

type driver struct {
	*Device
	t          *testing.T
	ram        []byte
	image      *memoryImage
	interrupts atomic.Int32
	offered    uint16
}

func newDriver(t *testing.T) *driver {
	memory, err := guestmem.New(1 << 20)
	require.NoError(t, err)
	d := &driver{t: t, ram: memory.Bytes(), image: &memoryImage{}}
	d.Device = New(Config{Memory: memory, Image: d.image, Sectors: sectors, Interrupt: func() { d.interrupts.Add(1) }})
	t.Cleanup(func() {
		d.Close()
		memory.Close()
	})
	return d
}

func (d *driver) set(offset uint64, value uint32) { d.Write(offset, le.AppendUint32(nil, value)) }

func (d *driver) get(offset uint64) uint32 {
	data := make([]byte, 4)
	d.Read(offset, data)
	return le.Uint32(data)
}

func (d *driver) boot(features uint32) *driver {
	for _, write := range [][2]uint32{
		{0x20, features}, {0x24, 1}, {0x20, 1}, {0x70, 11}, {0x38, queueSize}, {0x80, descriptorsAt}, {0x90, availableAt}, {0xa0, usedAt}, {0x44, 1}, {0x70, 15},
	} {
		d.set(uint64(write[0]), write[1])
	}
	return d
}

func (d *driver) offer(kind uint32, sector uint64, data ...descriptor) {
	le.PutUint32(d.ram[headerAt:], kind)
	le.PutUint64(d.ram[headerAt+8:], sector)
	d.ram[statusAt] = 0xff
	d.offerChain(slices.Concat([]descriptor{{headerAt, 16, 0}}, data, []descriptor{{statusAt, 1, writable}})...)
}

func (d *driver) offerChain(chain ...descriptor) {
	for i, part := range chain {
		if i < len(chain)-1 {
			part.flags |= next
		}
		entry := le.AppendUint32(le.AppendUint64(nil, part.address), part.length)
		copy(d.ram[descriptorsAt+16*i:], le.AppendUint16(le.AppendUint16(entry, part.flags), uint16(i+1)))
	}
	d.offered++
	guestmem.Word(d.ram[availableAt:]).Store(uint32(d.offered) << 16)
	d.set(0x50, 0)
}

func (d *driver) broken() bool { return d.get(0x70)&64 != 0 }

// await returns the status of the last request, and its used length.
func (d *driver) await() (status byte, length uint32) {
	require.Eventually(d.t, func() bool { return d.Save().Transport.Queues[0].Next == d.offered || d.broken() }, time.Minute, time.Millisecond)
	return d.ram[statusAt], le.Uint32(d.ram[usedAt+4+int(d.offered-1)%queueSize*8+4:])
}

func TestWhatIsWrittenCanBeRead(t *testing.T) {
	d := newDriver(t).boot(1 << 9)
	d.SetRunning(true)
	assert.EqualValues(t, sectors, d.get(0x100))
	content := bytes.Repeat([]byte("sixteen bytes..."), 64)
	copy(d.ram[dataAt:], content)
	d.offer(write, 6, descriptor{dataAt, 100, 0}, descriptor{dataAt + 100, 924, 0})
	status, length := d.await()
	assert.Equal(t, []any{byte(0), uint32(1), int32(1)}, []any{status, length, d.interrupts.Load()})
	assert.Equal(t, content, d.image.data[6*512:])
	assert.Zero(t, d.image.syncs)

	d.offer(read, 6, descriptor{2 * dataAt, 1024, writable})
	status, length = d.await()
	assert.Equal(t, []any{byte(0), uint32(1025)}, []any{status, length})
	assert.Equal(t, content, d.ram[2*dataAt:][:1024])

	d.offer(flush, 0)
	d.await()
	assert.Equal(t, 1, d.image.syncs)
}

func TestEachWriteOfADriverThatCannotFlushIsSynced(t *testing.T) {
	d := newDriver(t).boot(0)
	d.SetRunning(true)
	d.offer(write, 0, descriptor{dataAt, 512, 0})
	d.await()
	assert.Equal(t, 1, d.image.syncs)
}

func TestARequestThatCannotBeServedFailsAlone(t *testing.T) {
	for name, c := range map[string]struct {
		kind, length uint32
		sector       uint64
		err          error
		status       byte
	}{
		"past the end":        {write, 1024, sectors - 1, nil, 1},
		"a sector that wraps": {write, 512, 1 << 55, nil, 1},
		"a part of a sector":  {write, 100, 0, nil, 1},
		"a full host":         {write, 512, 0, errors.New("full"), 1},
		"a failed flush":      {flush, 0, 0, errors.New("lost"), 1},
		"a discard":           {11, 16, 0, nil, 2},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDriver(t).boot(1 << 9)
			d.image.err, d.ram[dataAt] = c.err, 1
			d.SetRunning(true)
			d.offer(c.kind, c.sector, descriptor{dataAt, c.length, 0})
			status, _ := d.await()
			assert.Equal(t, c.status, status)
			assert.Zero(t, d.image.data)
			assert.False(t, d.broken())
		})
	}
}

func TestAMalformedChainStopsTheDevice(t *testing.T) {
	for name, chain := range map[string][]descriptor{
		"no status":               {{headerAt, 16, 0}},
		"a short header":          {{headerAt, 15, 0}, {statusAt, 1, writable}},
		"readable after writable": {{statusAt, 1, writable}, {headerAt, 16, 0}},
		"outside RAM":             {{headerAt, 16, 0}, {1 << 20, 1, writable}},
	} {
		d := newDriver(t).boot(0)
		d.SetRunning(true)
		d.offerChain(chain...)
		d.await()
		assert.True(t, d.broken(), name)
	}
}

func TestARequestThatWaitedAtTheBoundaryIsServedWithoutAKick(t *testing.T) {
	source := newDriver(t).boot(1 << 9)
	source.ram[dataAt] = 7
	source.offer(write, 1, descriptor{dataAt, 512, 0})
	state := source.Save()
	require.NoError(t, state.Validate())

	clone := newDriver(t)
	copy(clone.ram, source.ram)
	clone.offered = source.offered
	require.NoError(t, clone.Load(state))
	clone.SetRunning(true)
	clone.await()
	assert.EqualValues(t, 7, clone.image.data[512])
	assert.NotZero(t, clone.interrupts.Load())
	source.Close()
	assert.Zero(t, source.image.data, "the source stayed quiesced")

	state.Sectors++
	require.ErrorContains(t, newDriver(t).Load(state), "the guest's disk had 9")
}

// FuzzRequests lets the guest choose its descriptors and its header.
func FuzzRequests(f *testing.F) {
	table := make([]byte, 16*queueSize)
	for i, part := range []descriptor{{headerAt, 16, next}, {dataAt, 512, next}, {statusAt, 1, writable}} {
		copy(table[16*i:], le.AppendUint16(le.AppendUint16(le.AppendUint32(le.AppendUint64(nil, part.address), part.length), part.flags), uint16(i+1)))
	}
	for _, kind := range []uint32{read, write, flush} {
		f.Add(table, kind, uint64(sectors-1))
	}
	f.Fuzz(func(t *testing.T, table []byte, kind uint32, sector uint64) {
		d := newDriver(t).boot(1 << 9)
		// Without the worker, each input takes the same path.
		d.Close()
		d.offer(kind, sector)
		copy(d.ram[descriptorsAt:][:16*queueSize], table)
		d.SetRunning(true)
		require.True(t, d.serveNext())
		state := d.Save()
		require.NoError(t, state.Validate())
		assert.NotEqual(t, d.broken(), state.Transport.Queues[0].Next == 1, "a request is either answered or breaks the device")
	})
}
