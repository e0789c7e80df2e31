package textfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// JSON decodes the one JSON value in text, and ignores fields that value lacks, as a later release may write them.
// An error names its line. It refuses what encoding/json would drop in silence: a repeated key, a second value, and bytes
// that are not UTF-8.
func JSON(text string, value any) error {
	return decode(text, json.NewDecoder(strings.NewReader(text)), value)
}

// StrictJSON is JSON for a file that people type: an unknown field is an error, and a number in an `any` keeps its digits.
func StrictJSON(text string, value any) error {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	decoder.UseNumber()
	return decode(text, decoder, value)
}

func decode(text string, decoder *json.Decoder, value any) error {
	// An offset counts the bytes up to and including the one at fault.
	lineOf := func(offset int64) int { return 1 + strings.Count(text[:max(offset-1, 0)], "\n") }
	at := func(offset int64, err error) error { return fmt.Errorf("line %d: %w", lineOf(offset), err) }
	if strings.TrimSpace(text) == "" {
		return errors.New("the file is empty")
	}
	for i, line := range strings.Split(text, "\n") {
		if !utf8.ValidString(line) {
			return fmt.Errorf("line %d is not UTF-8: save the file as UTF-8", i+1)
		}
	}
	// Unlike a Decoder, Unmarshal checks the whole text, and gives an offset for one that ends early.
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), new(json.RawMessage))); ok {
		return fmt.Errorf("malformed JSON on line %d: %w", lineOf(syntax.Offset), syntax)
	}
	tokens := json.NewDecoder(strings.NewReader(text))
	tokens.UseNumber()
	if err := checkKeys(tokens); err != nil {
		return at(tokens.InputOffset(), err)
	}
	err := decoder.Decode(value)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if mismatch.Field == "" {
			return at(mismatch.Offset, fmt.Errorf("a JSON %s is out of place", mismatch.Value))
		}
		return at(mismatch.Offset, fmt.Errorf("%q cannot take a JSON %s", mismatch.Field, mismatch.Value))
	}
	return err
}

// checkKeys refuses a repeated key. encoding/json ignores letter case and keeps the last value, so a second
// "Outcome" would replace "outcome".
func checkKeys(decoder *json.Decoder) error {
	token, err := decoder.Token()
	if err != nil {
		return err
	}
	opening, nested := token.(json.Delim)
	if !nested {
		return nil
	}
	seen := map[string]bool{}
	for decoder.More() {
		if opening == '{' {
			key, err := decoder.Token()
			if err != nil {
				return err
			}
			folded := strings.ToLower(strings.ToUpper(fmt.Sprint(key)))
			if seen[folded] {
				return fmt.Errorf("duplicate key %.80q", key)
			}
			seen[folded] = true
		}
		if err := checkKeys(decoder); err != nil {
			return err
		}
	}
	_, err = decoder.Token()
	return err
}
