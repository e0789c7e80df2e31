package probe

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

// Registers is what became of one class of registers on one VP. The guest compares them, because the AMX
// tiles of many VPs would not fit in a message.
type Registers struct {
	Class string
	// Taken says that they read back as the pattern before the boundary.
	Taken bool
	// Change describes the first bytes that differ across the boundary, if any do.
	Change string
}

func compareRegisters(class string, pattern, before, after []byte) Registers {
	result := Registers{Class: class, Taken: len(pattern) > 0 && bytes.Equal(pattern, before)}
	for at := range before {
		if before[at] != after[at] {
			result.Change = fmt.Sprintf("%s at byte %d is %.8x, not %.8x", class, at, after[at:], before[at:])
			break
		}
	}
	return result
}

// PatternResult is what one VP held before and after the boundary.
type PatternResult struct {
	VP   int
	Busy bool
	// OnVP proves that a busy thread never left its VP from before the boundary until after it. Otherwise
	// its pattern may just have sat in guest memory.
	OnVP    bool
	Classes []Registers
}

// ReadPatterns ends the threads, and returns what each held. Call it after the boundary.
var ReadPatterns = define("read-patterns", func(s *server, _ None) ([]PatternResult, error) {
	run := s.patterns
	if run == nil {
		return nil, errors.New("no patterns are held")
	}
	s.patterns = nil
	defer debug.SetGCPercent(100)
	defer unix.Close(run.wake[0])
	unix.Close(run.wake[1])
	return run.end()
})

func littleEndian(values ...uint64) (encoded []byte) {
	for _, value := range values {
		encoded = binary.LittleEndian.AppendUint64(encoded, value)
	}
	return encoded
}
