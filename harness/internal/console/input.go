package console

import "io"

const (
	escapeKey = 0x1d // Ctrl-]
	endOfFile = 0x04 // Ctrl-D
	// maxTypedLine is the most of one line that a terminal of Linux keeps, less room for its end.
	maxTypedLine = 4000

	// EscapeHelp lists the keys of a raw terminal.
	EscapeHelp = "Ctrl-] q quits, Ctrl-] s takes a snapshot, and Ctrl-] Ctrl-] sends Ctrl-]."
)

// readKeys sends on what is typed at a raw terminal, but for the key after each escape, which it obeys.
func readKeys(in io.Reader, send func([]byte), obey func(key byte)) {
	buffer := make([]byte, 4096)
	for escaped := false; ; {
		n, err := in.Read(buffer)
		var typed []byte
		for _, key := range buffer[:n] {
			switch {
			case escaped && key != escapeKey:
				obey(key)
			case escaped || key != escapeKey:
				typed = append(typed, key)
			}
			escaped = !escaped && key == escapeKey
		}
		if len(typed) > 0 {
			send(typed)
		}
		if err != nil {
			return
		}
	}
}

// readStream sends on a pipe or a file, and then its end. An empty one, which is what a script's background
// job has, leaves the console open. In the middle of a line, Ctrl-D only hands the line so far to the reader.
func readStream(in io.Reader, send func([]byte) error) error {
	buffer := make([]byte, 4096)
	for column, empty := 0, true; ; {
		n, err := in.Read(buffer)
		var typed []byte
		for _, b := range buffer[:n] {
			if column == maxTypedLine {
				typed, column = append(typed, endOfFile), 0
			}
			if typed, column, empty = append(typed, b), column+1, false; b == '\n' || b == '\r' || b == endOfFile {
				column = 0
			}
		}
		if err == io.EOF && !empty {
			if typed = append(typed, endOfFile); column > 0 {
				typed = append(typed, endOfFile)
			}
		}
		if len(typed) > 0 {
			if err := send(typed); err != nil {
				return err
			}
		}
		// Under nohup, standard input cannot be read at all.
		if err == io.EOF || err != nil && empty {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// inBackground returns a send that never waits, so that an escape key is obeyed while a guest reads nothing.
func inBackground(send func([]byte) error) func([]byte) {
	previous := make(chan struct{})
	close(previous)
	return func(keys []byte) {
		turn, done := previous, make(chan struct{})
		previous = done
		go func() {
			defer close(done)
			<-turn
			_ = send(keys) // The end of the worker shows in its events.
		}()
	}
}
