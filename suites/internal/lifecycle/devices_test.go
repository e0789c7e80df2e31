package lifecycle

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestFirstBreak(t *testing.T) {
	for text, want := range map[string]string{
		"{0:aa}{1:aa}{2:bb}":                       "none",
		"{0:aa}{1:[    3.141592] a message\r\naa}": "none",
		"{0:aa}{2:aa}":                             "record 2 in place of 1",
		"{0:aa}{0:aa}":                             "record 0 in place of 1",
		"{0:aa}{1::aa}":                            `"{1::aa}" after 1 records`,
		"{0:aa}{1:a}":                              `"{1:a}" after 1 records`,
		"":                                         `"" after 0 records`,
	} {
		assert.Equal(t, want, firstBreak(text), "%q", text)
	}
}
