package probe

import (
	"sync"

	"github.com/clonecheck/clonecheck/guestagent/internal/transport"
)

// uartModel has the offsets and bits of a kind of UART. Its data register is at offset zero.
type uartModel struct {
	mask, control, status int64
	// loop is the control bit of loopback mode. Input waits while status&input is waits.
	loop, input, waits uint32
}

const uartData = 0

// ns16550 has the IER, the MCR and the LSR of the PC16550D data sheet.
var ns16550 = uartModel{mask: 1, control: 4, status: 5, loop: 0x10, input: 1, waits: 1}

// rawUART reaches the console's registers behind its driver's back. Close returns the first error of any access.
type rawUART struct {
	uartModel
	uartRegisters
}

func (u *rawUART) hasInput() bool { return u.in(u.status)&u.input == u.waits }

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
	uart.out(uart.mask, 0)
	return None{}
})

// LoopInput puts text into the console's receive FIFO, through the UART's loopback mode.
var LoopInput = defineOnUART("loop-input", func(uart *rawUART, text string) None {
	control := uart.in(uart.control)
	uart.out(uart.control, control|uart.loop)
	for _, b := range []byte(text) {
		uart.out(uartData, uint32(b))
	}
	uart.out(uart.control, control)
	return None{}
})

// InputWaits says whether the console's UART holds input.
var InputWaits = defineOnUART("input-waits", func(uart *rawUART, _ None) bool { return uart.hasInput() })

// TakeWaitingInput empties the console's receive FIFO.
var TakeWaitingInput = defineOnUART("take-waiting-input", func(uart *rawUART, _ None) (input []byte) {
	for len(input) < 64 && uart.hasInput() {
		input = append(input, byte(uart.in(uartData)))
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
