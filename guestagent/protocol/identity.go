package protocol

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// Identity is the names by which a clone knows itself.
type Identity struct {
	Hostname string `json:"hostname"`
	// MachineID is 32 hex digits, as in /etc/machine-id.
	MachineID string `json:"machine_id"`
	// BootID is a UUID, as in /proc/sys/kernel/random/boot_id.
	BootID string `json:"boot_id"`
}

// Complete fills the empty fields with values derived from the generation ID. The guest's own generator
// cannot supply them: it is still a copy of the parent's.
func (id Identity) Complete(generation Generation) Identity {
	derive := func(purpose string) []byte {
		sum := sha256.Sum256(append([]byte("clonecheck "+purpose+"\x00"), generation[:]...))
		sum[6], sum[8] = sum[6]&0x0f|0x40, sum[8]&0x3f|0x80 // the version and variant of a random UUID
		return sum[:16]
	}
	if id.Hostname == "" {
		id.Hostname = fmt.Sprintf("clone-%x", derive("hostname")[:6])
	}
	if id.MachineID == "" {
		id.MachineID = fmt.Sprintf("%x", derive("machine-id"))
	}
	if id.BootID == "" {
		b := derive("boot-id")
		id.BootID = fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
	}
	return id
}

// Validate rejects a field that Linux or systemd would not take.
func (id Identity) Validate() error {
	for _, field := range []struct {
		name, value, want string
		form              *regexp.Regexp
	}{
		{"host name", id.Hostname, "1 to 64 letters, digits, dots and hyphens, with a letter or digit at each end and on each side of a dot", hostnameForm},
		{"machine ID", id.MachineID, "32 lower-case hex digits", machineIDForm},
		{"boot ID", id.BootID, "a lower-case UUID", bootIDForm},
	} {
		if len(field.value) > 64 || !field.form.MatchString(field.value) {
			return fmt.Errorf("the %s %.80q is not %s", field.name, field.value, field.want)
		}
	}
	// systemd reads both with ID128_REFUSE_NULL.
	if strings.Trim(id.MachineID, "0") == "" || strings.Trim(id.BootID, "0-") == "" {
		return errors.New("a machine ID or boot ID of all zeros means none to systemd")
	}
	return nil
}

// These are not lazy. A source never uses them, so each clone would compile them in its repair.
var (
	// This is systemd's hostname_is_valid.
	hostnameForm  = regexp.MustCompile(`^[A-Za-z0-9]+((-+|\.)[A-Za-z0-9]+)*$`)
	machineIDForm = regexp.MustCompile(`^[0-9a-f]{32}$`)
	bootIDForm    = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
)
