// Package page renders self-contained HTML pages, which load nothing, and read without their scripts.
package page

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"strings"

	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/reports/internal/text"
)

//go:embed *.html *.css *.js
var sources embed.FS

var codeSpan = lazy.Regexp("`([^`]*)`")

// withCode escapes prose, and sets what stands between backquotes as code.
func withCode(prose string) template.HTML {
	return template.HTML(codeSpan().ReplaceAllString(template.HTMLEscapeString(prose), "<code>$1</code>"))
}

func script(name string) (template.JS, error) {
	source, err := sources.ReadFile(name)
	return template.JS(source), err
}

// scriptHash is the Content-Security-Policy's source that allows that script and no other.
func scriptHash(name string) (string, error) {
	source, err := sources.ReadFile(name)
	digest := sha256.Sum256(source)
	return "'sha256-" + base64.StdEncoding.EncodeToString(digest[:]) + "'", err
}

// Render fills the named template. html/template escapes the markup in data; Render then spells out the
// control characters of the whole page, so that no template can forget to.
func Render(name string, data any) ([]byte, error) {
	functions := template.FuncMap{"ms": text.Milliseconds, "code": withCode, "script": script, "scriptHash": scriptHash}
	templates, err := template.New(name).Funcs(functions).ParseFS(sources, "*.html", "*.css")
	if err != nil {
		return nil, fmt.Errorf("parse the page templates: %w", err)
	}
	var b strings.Builder
	if err := templates.Execute(&b, data); err != nil {
		return nil, fmt.Errorf("render %s: %w", name, err)
	}
	return []byte(text.Block(b.String())), nil
}
