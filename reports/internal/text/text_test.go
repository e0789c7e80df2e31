package text

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLineAndBlock(t *testing.T) {
	assert.Equal(t, `é 日本 \x1b[0m\u202e\xff\n\t\u2028`, Line("é 日本 \x1b[0m\u202e\xff\n\t\u2028"))
	assert.Equal(t, "a\n\tb\\r", Block("a\r\n\tb\r"))
}

func TestMarkdown(t *testing.T) {
	for raw, want := range map[string]string{
		"plain (1.2) text":    "plain (1.2) text",
		"![a](b) <i> *|* &lt": `\!\[a\](b) \<i\> \*\|\* \&lt`,
		"https://example.org": "`https://example.org`",
		"WWW.example.org":     "`WWW.example.org`",
		"@team `a`` | b":      "``` @team `a`` \\| b ```",
		`#1 \| <b>`:           "`#1 \\x5c\\| <b>`",
	} {
		assert.Equal(t, want, Markdown(raw))
	}
}

func TestMilliseconds(t *testing.T) {
	for ms, want := range map[float64]string{
		0: "0 ms", 0.04: "40 µs", 0.9999: "999 µs", 12.34: "12.3 ms", -250: "-250 ms", 999.7: "1 s", 3.6e6: "3600 s",
	} {
		assert.Equal(t, want, Milliseconds(ms))
	}
}
