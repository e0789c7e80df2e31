// Package page renders self-contained HTML pages, which hold no script and load nothing.
package page

import (
	"embed"
	"fmt"
	"html/template"
	"strings"

	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/reports/internal/text"
)

//go:embed *.html *.css
var sources embed.FS

var codeSpan = lazy.Regexp("`([^`]*)`")

// withCode escapes prose, and sets what stands between backquotes as code.
func withCode(prose string) template.HTML {
	return template.HTML(codeSpan().ReplaceAllString(template.HTMLEscapeString(prose), "<code>$1</code>"))
}

// Render fills the named template. html/template escapes the markup in data; Render then spells out the
// control characters of the whole page, so that no template can forget to.
func Render(name string, data any) ([]byte, error) {
	templates, err := template.New(name).Funcs(template.FuncMap{"ms": text.Milliseconds, "code": withCode}).ParseFS(sources, "*")
	if err != nil {
		return nil, fmt.Errorf("parse the page templates: %w", err)
	}
	var b strings.Builder
	if err := templates.Execute(&b, data); err != nil {
		return nil, fmt.Errorf("render %s: %w", name, err)
	}
	return []byte(text.Block(b.String())), nil
}
