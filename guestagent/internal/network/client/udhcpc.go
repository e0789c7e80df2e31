package client

import (
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/internal/linux"
)

// udhcpc is BusyBox's client. It keeps no file, and its client identifier is the MAC unless an option names another.
type udhcpc struct {
	program []string
	options []option
	ipv6    bool
	idle    bool
}

// option is one of udhcpc's, with its words in the form that is given to a new process.
type option struct {
	letter byte
	value  string
	words  []string
}

// udhcpcValued has the letters of the options that take a value, and udhcpcLong the long options that take one or matter here.
// See networking/udhcp/dhcpc.c in BusyBox.
const udhcpcValued = "cVHhFiprsTtAOxP"

var udhcpcLong = map[string]byte{
	"clientid": 'c', "clientid-none": 'C', "vendorclass": 'V', "hostname": 'H', "fqdn": 'F', "interface": 'i', "pidfile": 'p', "request": 'r',
	"script": 's', "timeout": 'T', "retries": 't', "tryagain": 'A', "request-option": 'O', "client-port": 'P', "foreground": 'f',
}

func parseUdhcpc(program, words []string, ipv6 bool) *udhcpc {
	u := &udhcpc{program: program, ipv6: ipv6}
	// add takes the value from the next word if it is not attached.
	add := func(letter byte, value string, attached bool) {
		o := option{letter, value, []string{string([]byte{'-', letter})}}
		if strings.IndexByte(udhcpcValued, letter) >= 0 {
			if !attached && len(words) > 0 {
				o.value, words = words[0], words[1:]
			}
			o.words = append(o.words, o.value)
		}
		u.options = append(u.options, o)
	}
	for len(words) > 0 {
		word := words[0]
		words = words[1:]
		name, value, attached := strings.Cut(strings.TrimPrefix(word, "--"), "=")
		if letter, known := udhcpcLong[name]; known && strings.HasPrefix(word, "--") {
			add(letter, value, attached)
			continue
		}
		if len(word) < 2 || word[0] != '-' || word[1] == '-' {
			u.options = append(u.options, option{words: []string{word}})
			continue
		}
		for rest := word[1:]; rest != ""; rest = rest[1:] {
			// The value of -a is optional, and so attached.
			if rest[0] == 'a' {
				u.options = append(u.options, option{letter: 'a', words: []string{"-" + rest}})
				break
			}
			if strings.IndexByte(udhcpcValued, rest[0]) >= 0 {
				add(rest[0], rest[1:], len(rest) > 1)
				break
			}
			add(rest[0], "", false)
		}
	}
	return u
}

func (u *udhcpc) has(letter byte) bool {
	return slices.ContainsFunc(u.options, func(o option) bool { return o.letter == letter })
}

func (u *udhcpc) serves(link Link) bool {
	name := "eth0"
	for _, o := range u.options {
		if o.letter == 'i' {
			name = o.value
		}
	}
	return name == link.Name
}

func (u *udhcpc) instruct(settings Settings) error {
	hostname, err := os.Hostname()
	if err != nil {
		return err
	}
	u.renew(settings, hostname)
	if settings.IPv4.GatewayGiven && !u.idle && !u.ipv6 {
		return errors.New("its script would replace the given gateway with the lease's, so give an address too")
	}
	// No option keeps its script from writing the lease's servers.
	if len(settings.DNS) > 0 && !u.idle {
		return linux.MakeReadOnly(ResolvConf)
	}
	return nil
}

// renew replaces each option that names the source.
func (u *udhcpc) renew(settings Settings, hostname string) {
	if u.ipv6 {
		return
	}
	u.idle = !settings.wantsDHCP()
	var options []option
	for _, o := range u.options {
		code, _, _ := strings.Cut(strings.ToLower(o.value), ":")
		switch {
		case o.letter == 'c', o.letter == 'C', o.letter == 'r', o.letter == 'x' && slices.Contains([]string{"0x3d", "61"}, code):
			continue
		case o.letter == 'H', o.letter == 'h', o.letter == 'F':
			o.words = []string{o.words[0], hostname}
		case o.letter == 'x' && slices.Contains([]string{"hostname", "0x0c", "0xc", "12"}, code):
			o.words = []string{"-x", "hostname:" + hostname}
		}
		options = append(options, o)
	}
	if u.options = options; settings.Lease.IsValid() {
		u.options = append(u.options, option{letter: 'r', words: []string{"-r", settings.Lease.String()}})
	}
}

func (u *udhcpc) arguments() []string {
	if u.idle {
		return nil
	}
	words := slices.Clone(u.program)
	for _, o := range u.options {
		words = append(words, o.words...)
	}
	return words
}
