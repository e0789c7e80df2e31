package probe

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"

	"github.com/clonecheck/clonecheck/guestagent/internal/transport"
)

// Register offsets and bits, as the PC16550D data sheet names them.
const (
	uartData, uartIER, uartMCR, uartLSR = 0, 1, 4, 5
	mcrLoop, lsrDataReady               = 0x10, 0x01
)

// rawUART reaches the console's registers behind its driver's back. It keeps its first error for Close.
type rawUART struct {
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
	return &rawUART{ports: ports, base: base}, nil
}

func (u *rawUART) in(register int64) byte {
	var value [1]byte
	_, err := u.ports.ReadAt(value[:], u.base+register)
	u.err = cmp.Or(u.err, err)
	return value[0]
}

func (u *rawUART) out(register int64, value byte) {
	_, err := u.ports.WriteAt([]byte{value}, u.base+register)
	u.err = cmp.Or(u.err, err)
}

func (u *rawUART) Close() error { return errors.Join(u.err, u.ports.Close()) }

// defineOnUART declares an operation on the console's registers.
func defineOnUART[Argument, Result any](name string, serve func(*rawUART, Argument) Result) Op[Argument, Result] {
	return define(name, func(_ *server, argument Argument) (result Result, err error) {
		uart, err := openUART()
		if err != nil {
			return result, err
		}
		result = serve(uart, argument)
		return result, uart.Close()
	})
}

// MaskConsole turns the console's interrupts off for good, so that its driver leaves input in the UART.
var MaskConsole = defineOnUART("mask-console", func(uart *rawUART, _ None) None {
	uart.out(uartIER, 0)
	return None{}
})

// LoopInput puts text into the console's receive FIFO, through the UART's loopback mode.
var LoopInput = defineOnUART("loop-input", func(uart *rawUART, text string) None {
	mcr := uart.in(uartMCR)
	uart.out(uartMCR, mcr|mcrLoop)
	for _, b := range []byte(text) {
		uart.out(uartData, b)
	}
	uart.out(uartMCR, mcr)
	return None{}
})

// InputWaits says whether the console's UART holds input.
var InputWaits = defineOnUART("input-waits", func(uart *rawUART, _ None) bool { return uart.in(uartLSR)&lsrDataReady != 0 })

// TakeWaitingInput empties the console's receive FIFO.
var TakeWaitingInput = defineOnUART("take-waiting-input", func(uart *rawUART, _ None) (input []byte) {
	for len(input) < 64 && uart.in(uartLSR)&lsrDataReady != 0 {
		input = append(input, uart.in(uartData))
	}
	return input
})

// consoleInput is what the console's driver has received.
type consoleInput struct {
	mu      sync.Mutex
	reading bool
	text    []byte
}

// ConsoleInput returns all that the console's driver has received since the first call.
var ConsoleInput = define("console-input", func(s *server, _ None) (string, error) {
	input := &s.input
	input.mu.Lock()
	defer input.mu.Unlock()
	if !input.reading {
		console, err := transport.OpenRaw(consoleDevice())
		if err != nil {
			return "", err
		}
		input.reading = true
		go func() { _, _ = console.WriteTo(input) }() // The host checks that its text arrives.
	}
	return string(input.text), nil
})

func (c *consoleInput) Write(text []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.text = append(c.text, text...)
	return len(text), nil
}
