package board

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/clonecheck/clonecheck/vmm/backend"
	vt "github.com/clonecheck/clonecheck/vmm/internal/device/vsock/vsocktest"
	"github.com/clonecheck/clonecheck/vmm/internal/guestmem"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newBoard(tb testing.TB, config Config) *Board {
	memory, err := guestmem.New(vt.RAM)
	require.NoError(tb, err)
	config.VPs, config.Memory = 2, memory
	if config.SendMSI == nil {
		config.SendMSI = func(backend.MSI) error { return nil }
	}
	b, err := New(config)
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, errors.Join(b.Close(), b.Close(), memory.Close())) })
	return b
}

func bootDriver(tb testing.TB, b *Board) *vt.Driver {
	require.NoError(tb, b.Start())
	driver := &vt.Driver{RAM: b.config.Memory.Bytes(), Store: func(offset uint64, data []byte) {
		require.NoError(tb, b.WriteMemory(0xd0000000+offset, data))
	}}
	driver.Boot()
	return driver
}

// route sends a pin to the vector 0x30+pin.
func route(tb testing.TB, b *Board, pin byte) {
	require.NoError(tb, b.WriteMemory(0xfec00000, []byte{0x10 + 2*pin}))
	require.NoError(tb, b.WriteMemory(0xfec00010, binary.LittleEndian.AppendUint32(nil, 0x30+uint32(pin))))
}

func in(t *testing.T, b *Board, port uint16, size int) []byte {
	data := make([]byte, size)
	require.NoError(t, b.ReadPort(port, data))
	return data
}

func TestBadConfig(t *testing.T) {
	good := newBoard(t, Config{SocketDir: t.TempDir()}).config
	for want, edit := range map[string]func(*Config){
		"unknown machine model": func(c *Config) { c.Model = "q35" },
		"not 0":                 func(c *Config) { c.VPs = 0 },
		"not 256":               func(c *Config) { c.VPs = 256 },
		"1 MiB":                 func(c *Config) { c.Memory = nil },
		"no such file":          func(c *Config) { c.SocketDir += "/missing" },
		"vsock.sock exists":     func(*Config) {},
	} {
		config := good
		edit(&config)
		_, err := New(config)
		require.ErrorContains(t, err, want)
	}
	assert.FileExists(t, filepath.Join(good.SocketDir, "vsock.sock"))
}

func TestBadKernelFiles(t *testing.T) {
	dir, b := t.TempDir(), newBoard(t, Config{})
	text, fifo := filepath.Join(dir, "text"), filepath.Join(dir, "fifo")
	require.NoError(t, os.WriteFile(text, []byte("hello"), 0o600))
	require.NoError(t, syscall.Mkfifo(fifo, 0o600))
	for want, linux := range map[string]Linux{
		"kernel: open":                    {Kernel: dir + "/missing"},
		"initramfs: open":                 {Kernel: text, Initramfs: dir + "/missing"},
		"fifo is not a regular file":      {Kernel: fifo},
		"text: not a usable x86-64 Linux": {Kernel: text},
	} {
		_, err := b.LoadLinux(linux)
		assert.ErrorContains(t, err, want)
	}
}

func TestBus(t *testing.T) {
	var console bytes.Buffer
	b := newBoard(t, Config{Console: &console})
	ones := bytes.Repeat([]byte{0xff}, 4)
	for _, port := range []uint16{0xcfc, 0x2f8, 0x610} {
		require.NoError(t, b.WritePort(port, make([]byte, 4)))
		assert.Equal(t, ones, in(t, b, port, 4))
	}
	data := make([]byte, 4)
	require.NoError(t, b.ReadMemory(0xd0001000, data))
	assert.Equal(t, ones, data)
	require.NoError(t, b.ReadMemory(0xd0000000, data))
	assert.Equal(t, "virt", string(data))

	require.NoError(t, b.WritePort(0x3f8, []byte("x")))
	assert.Equal(t, "x", console.String())

	require.NoError(t, b.WritePort(0x600, []byte{0x80}), "clearing the wake status")
	for port, value := range map[uint16]byte{0x600: 0x34, 0x601: 1, 0x64: 0xfe} {
		assert.ErrorIs(t, b.WritePort(port, []byte{value}), ErrPowerOff)
	}
}

func TestGeneration(t *testing.T) {
	id := [16]byte([]byte("0123456789abcdef"))
	var vectors []uint32
	send := func(message backend.MSI) error {
		vectors = append(vectors, message.Data)
		return nil
	}
	acpi, ports := newBoard(t, Config{SendMSI: send}), newBoard(t, Config{Model: Ports, SendMSI: send})
	for _, b := range []*Board{acpi, ports} {
		route(t, b, 5)
		b.WriteGeneration(id)
		require.NoError(t, b.NotifyGeneration())
	}
	assert.Equal(t, []uint32{0x35}, vectors)
	assert.Equal(t, id[:], acpi.config.Memory.Bytes()[0xa0000:][:16])
	for i := range id {
		assert.Equal(t, id[i:i+1], in(t, ports, 0x610+uint16(i), 1))
	}
	assert.Equal(t, []byte{0xff}, in(t, ports, 0x620, 1))
}

func TestFailedInterrupt(t *testing.T) {
	broken := errors.New("broken")
	var faults []error
	b := newBoard(t, Config{SendMSI: func(backend.MSI) error { return broken }, Fault: func(err error) { faults = append(faults, err) }})
	route(t, b, 4)
	require.NoError(t, b.WritePort(0x3f9, []byte{1}))
	require.NoError(t, b.WritePort(0x3fc, []byte{2}))
	require.NoError(t, b.ConsoleInput(t.Context(), []byte("x")))
	assert.Empty(t, faults, "a quiesced board interrupted")
	require.ErrorIs(t, b.Start(), broken)
	require.Len(t, faults, 1)
	require.ErrorIs(t, faults[0], broken)
	require.ErrorIs(t, b.ReadPort(0x80, []byte{0}), broken)
	_, err := b.Save()
	require.ErrorIs(t, err, broken)
}

func savedState(tb testing.TB, model Model) []byte {
	b := newBoard(tb, Config{Model: model})
	route(tb, b, 4)
	require.NoError(tb, b.WritePort(0x3ff, []byte{0x5a}))
	b.WriteGeneration([16]byte{7})
	bootDriver(tb, b)
	b.Quiesce()
	state, err := b.Save()
	require.NoError(tb, err)
	return state
}

func TestSaveAndLoad(t *testing.T) {
	for _, model := range []Model{ACPI, Ports} {
		state := savedState(t, model)
		require.NoError(t, CheckState(model, state))
		clone := newBoard(t, Config{Model: model})
		require.NoError(t, clone.Load(state))
		assert.Equal(t, []byte{0x5a}, in(t, clone, 0x3ff, 1))
		again, err := clone.Save()
		require.NoError(t, err)
		assert.Equal(t, strings.Replace(string(state), `"owed":false`, `"owed":true`, 1), string(again))
	}
}

func TestCorruptState(t *testing.T) {
	state, b := string(savedState(t, ACPI)), newBoard(t, Config{})
	before, err := b.Save()
	require.NoError(t, err)
	for want, edit := range map[string][2]string{
		"version 3 is newer":    {`"version":1`, `"version":3,"more":1`},
		"does not know":         {`"version":1`, `"version":2,"slots":{"gpu":{}}`},
		"unknown version 0":     {`"version":1,`, ``},
		"unknown field":         {`"version":1`, `"version":1,"more":1`},
		`for the model "ports"`: {`"acpi"`, `"ports"`},
		"not those of":          {`"uarts":[`, `"uarts":[{},`},
		"IOAPIC: ID":            {`"pending":0`, `"pending":16777216`},
		"COM1":                  {`"ier":0`, `"ier":255`},
		"power of two":          {`"size":8`, `"size":0`},
		"misaligned":            {`"used":4608`, `"used":4609`},
		"next port":             {`"next_port":1073741824`, `"next_port":1`},
		"4 queues":              {`"queues":[`, `"queues":[{},`},
		"follows its end":       {state, state + "}"},
		"above the limit":       {state, state + strings.Repeat(" ", maxStateSize)},
		"unexpected EOF":        {state, state[:100]},
	} {
		corrupt := []byte(strings.Replace(state, edit[0], edit[1], 1))
		require.ErrorContains(t, CheckState(ACPI, corrupt), want)
		require.ErrorContains(t, b.Load(corrupt), want)
	}
	require.ErrorContains(t, b.Load([]byte(strings.Replace(state, `"used":4608`, `"used":4194300`, 1))), "not all RAM")
	after, err := b.Save()
	require.NoError(t, err)
	assert.Equal(t, string(before), string(after))
}

func FuzzState(f *testing.F) {
	f.Add(false, savedState(f, ACPI))
	f.Add(true, savedState(f, Ports))
	f.Fuzz(func(t *testing.T, ports bool, state []byte) {
		model := ACPI
		if ports {
			model = Ports
		}
		b := newBoard(t, Config{Model: model})
		if b.Load(state) != nil {
			return
		}
		require.NoError(t, CheckState(model, state))
		require.NoError(t, b.Start())
		require.NoError(t, b.NotifyGeneration())
		in(t, b, 0x3f8, 8)
		b.Quiesce()
		again, err := b.Save()
		require.NoError(t, err)
		require.NoError(t, CheckState(model, again))
	})
}
