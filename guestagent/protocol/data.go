package protocol

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
)

// These limits keep a repair within MaxMessageBytes.
const (
	// MaxDataKeys is the most keys in a repair's data.
	MaxDataKeys = 64
	// MaxDataBytes limits its keys and values together.
	MaxDataBytes = 8 << 10
)

// Data is the user's own values for a clone's hooks, by key. A value may be a secret, so none reaches a log or an error.
type Data map[string][]byte

// A key is a file's name in the guest.
var dataKeyForm = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}$`)

// Keys returns the keys in order.
func (d Data) Keys() []string { return slices.Sorted(maps.Keys(d)) }

// Format prints only the keys, whatever the verb.
func (d Data) Format(to fmt.State, _ rune) { fmt.Fprintf(to, "%q", d.Keys()) }

// Validate rejects a key that cannot name a file, and data past the limits.
func (d Data) Validate() error {
	if len(d) > MaxDataKeys {
		return fmt.Errorf("the data has %d keys, and the limit is %d", len(d), MaxDataKeys)
	}
	size := 0
	for key, value := range d {
		if !dataKeyForm.MatchString(key) {
			// It is not quoted, since a value that lacks its key would show.
			return fmt.Errorf("a key of the data, of %d bytes, is not 1 to 64 letters, digits, '_', '.' and '-' that start with neither of the last two", len(key))
		}
		size += len(key) + len(value)
	}
	if size > MaxDataBytes {
		return fmt.Errorf("the data has %d bytes, and the limit is %d", size, MaxDataBytes)
	}
	return nil
}

// Wipe overwrites the values.
func (d Data) Wipe() {
	for _, value := range d {
		clear(value)
	}
}
