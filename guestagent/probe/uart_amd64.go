package probe

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
)

// uartRegisters are I/O ports.
type uartRegisters struct {
	ports *os.File
	base  int64
	err   error
}

func openUART() (*rawUART, error) {
	base, err := strconv.ParseInt(readLine("/sys/class/tty/ttyS0/port"), 0, 64)
	if err != nil || base == 0 {
		return nil, errors.New("the console has no I/O ports")
	}
	ports, err := os.OpenFile("/dev/port", os.O_RDWR, 0)
	if err != nil {
		return nil, fmt.Errorf("%w (the kernel needs CONFIG_DEVPORT)", err)
	}
	return &rawUART{ns16550, uartRegisters{ports: ports, base: base}}, nil
}

func (u *uartRegisters) in(register int64) uint32 {
	var value [1]byte
	_, err := u.ports.ReadAt(value[:], u.base+register)
	u.err = cmp.Or(u.err, err)
	return uint32(value[0])
}

func (u *uartRegisters) out(register int64, value uint32) {
	_, err := u.ports.WriteAt([]byte{byte(value)}, u.base+register)
	u.err = cmp.Or(u.err, err)
}

func (u *uartRegisters) Close() error { return errors.Join(u.err, u.ports.Close()) }
