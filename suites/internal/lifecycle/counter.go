package lifecycle

import (
	"fmt"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/probe"
)

// counterBreaks is where the text of probe.CountRecords is not what the guest wrote.
type counterBreaks struct {
	// slips are single bytes that came twice or not at all.
	slips []string
	// worse is any other break, after which nothing is judged.
	worse string
}

// findBreaks compares text, which starts with record 0, with the records that it must have.
func findBreaks(text string) (breaks counterBreaks) {
	for number := 0; text != "" || number == 0; number++ {
		want := string(probe.AppendRecord(nil, number, probe.BurstDigest))
		if rest, intact := strings.CutPrefix(text, want); intact {
			text = rest
			continue
		}
		slip, rest := findSlip(text, want)
		if slip == "" {
			breaks.worse = fmt.Sprintf("%.30q in place of %q", text, want)
			break
		}
		breaks.slips, text = append(breaks.slips, slip), rest
	}
	return breaks
}

// findSlip describes the one byte by which the start of text differs from a record, and returns what follows the record.
func findSlip(text, want string) (slip, rest string) {
	// The last byte of the record before comes first, if it is repeated.
	if rest, found := strings.CutPrefix(text, "}"+want); found {
		return fmt.Sprintf("the byte '}' came twice, before %q", want), rest
	} else if text == "}" {
		return "the last byte came twice", ""
	}
	for i := range len(want) {
		if rest, found := strings.CutPrefix(text, want[:i+1]+want[i:]); found {
			return fmt.Sprintf("the byte %q came twice: %q in place of %q", want[i], want[:i+1]+want[i:], want), rest
		}
	}
	for i := range len(want) {
		if rest, found := strings.CutPrefix(text, want[:i]+want[i+1:]); found && (rest == "" || rest[0] == '{') {
			return fmt.Sprintf("the byte %q was lost: %q in place of %q", want[i], want[:i]+want[i+1:], want), rest
		}
	}
	return "", ""
}
