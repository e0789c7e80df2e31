package probe

import (
	"errors"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/internal/arm64"
	"github.com/clonecheck/clonecheck/guestagent/internal/devmem"
)

// pl011 has UARTIMSC, UARTCR and UARTFR. See https://developer.arm.com/documentation/ddi0183/latest.
var pl011 = uartModel{mask: 0x38, control: 0x30, status: 0x18, loop: 0x80, input: 0x10}

// uartRegisters are mapped. A PL011's are words, and a 16550's bytes.
type uartRegisters struct {
	mapped []byte
	words  bool
}

func openUART() (*rawUART, error) {
	name := filepath.Base(consoleDevice())
	base, err := strconv.ParseUint(readLine("/sys/class/tty/"+name+"/iomem_base"), 0, 64)
	if err != nil || base == 0 {
		return nil, errors.New("the console has no registers in memory")
	}
	uart := &rawUART{uartModel: ns16550}
	if uart.words = strings.HasPrefix(name, "ttyAMA"); uart.words {
		uart.uartModel = pl011
	}
	uart.mapped, err = devmem.MapWritable(base, 0x40)
	return uart, err
}

func (u *uartRegisters) in(register int64) uint32 {
	if u.words {
		return arm64.Load32(&u.mapped[register])
	}
	return arm64.Load8(&u.mapped[register])
}

func (u *uartRegisters) out(register int64, value uint32) {
	if u.words {
		arm64.Store32(&u.mapped[register], value)
	} else {
		arm64.Store8(&u.mapped[register], value)
	}
}

func (*uartRegisters) Close() error { return nil }
