package lifecycle

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestFirstBreak(t *testing.T) {
	for text, want := range map[string]string{
		"{0:0000aaaa}{1:0000aaaa}{2:0000bbbb}":                 "none",
		"{0:0000aaaa}{1:[    3.141592] a message\r\n0000aaaa}": "none",
		"{0:0000aaaa}{2:0000aaaa}":                             "record 2 in place of 1",
		"{0:0000aaaa}{0:0000aaaa}":                             "record 0 in place of 1",
		"{0:0000aaaa}{1::0000aaaa}":                            `"{1::0000aaaa}" after 1 records`,
		"{0:0000aaaa}{1:a}":                                    `"{1:a}" after 1 records`,
		"":                                                     `"" after 0 records`,
	} {
		assert.Equal(t, want, firstBreak(text), "%q", text)
	}
}
