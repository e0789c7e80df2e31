package client

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/internal/linux"
)

// dhclient is ISC's client. Its lease files also hold its DUID.
type dhclient struct {
	// words is its command line without the interfaces.
	words  []string
	values map[string]string
	// interfaces is empty if it serves all.
	interfaces []string
	// leasing and static are the interfaces that it was instructed about.
	leasing, static []string
}

// dhclientValued is the options that take a value. See client/dhclient.c in ISC DHCP; those from -C on are Fedora's.
var dhclientValued = []string{
	"-4o6", "-p", "-pf", "-cf", "-df", "-lf", "-sf", "-s", "-g", "-e", "-D", "--dad-wait-time", "--prefix-len-hint", "--address-prefix-len",
	"--decline-wait-time", "-C", "-H", "-F", "-V", "--request-options", "--timeout", "-timeout",
}

func parseDhclient(command []string) *dhclient {
	d := &dhclient{words: []string{command[0]}, values: map[string]string{}}
	for i := 1; i < len(command); i++ {
		switch word := command[i]; {
		case !strings.HasPrefix(word, "-"):
			d.interfaces = append(d.interfaces, word)
		case slices.Contains(dhclientValued, word) && i+1 < len(command):
			i++
			d.words, d.values[word] = append(d.words, word, command[i]), command[i]
		default:
			d.words, d.values[word] = append(d.words, word), ""
		}
	}
	return d
}

func (d *dhclient) has(option string) bool {
	_, found := d.values[option]
	return found
}

func (d *dhclient) serves(link Link) bool {
	return len(d.interfaces) == 0 || slices.Contains(d.interfaces, link.Name)
}

func (d *dhclient) instruct(settings Settings) error {
	if settings.Member {
		return nil
	}
	files := []string{d.values["-lf"], d.values["-df"]}
	if !d.has("-lf") {
		// Distributions build it with different folders.
		for _, pattern := range []string{"/var/lib/dhc*/dhclient.leases", "/var/lib/dhc*/dhclient6.leases", "/var/db/dhclient*.leases"} {
			usual, _ := filepath.Glob(pattern)
			files = append(files, usual...)
		}
	}
	for _, file := range files {
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
			if err := linux.Replace(file, ""); err != nil {
				return err
			}
		}
	}
	if !d.has("-6") && !settings.wantsDHCP() {
		d.static = append(d.static, settings.Name)
		return nil
	}
	if d.leasing = append(d.leasing, settings.Name); d.has("-6") {
		return nil
	}
	// The file itself changes, since AppArmor lets dhclient read no other, and `ifup` will read it again.
	path := d.values["-cf"]
	if path == "" {
		path = "/etc/dhcp/dhclient.conf"
	}
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return linux.Write(path, renewDhclientConf(string(text), settings), 0o644)
}

// renewDhclientConf appends a line that overrides the rest, in place of the one that an earlier clone got.
func renewDhclientConf(text string, settings Settings) string {
	mark := " # clonecheck-agent: " + settings.Name + "\n"
	var result strings.Builder
	for line := range strings.Lines(text) {
		if !strings.HasSuffix(line, mark) {
			result.WriteString(strings.TrimSuffix(line, "\n") + "\n")
		}
	}
	fmt.Fprintf(&result, "interface %q { send dhcp-client-identifier = hardware;", settings.Name)
	if servers := slices.DeleteFunc(slices.Clone(settings.DNS), netip.Addr.Is6); len(servers) > 0 {
		fmt.Fprintf(&result, " supersede domain-name-servers %s;", join(servers, ", "))
	}
	if settings.IPv4.GatewayGiven {
		fmt.Fprintf(&result, " supersede routers %s;", settings.IPv4.Gateway)
	}
	return result.String() + " }" + mark
}

func (d *dhclient) arguments() []string {
	if len(d.static) == 0 {
		return slices.Concat(d.words, d.interfaces)
	}
	left := d.leasing
	if len(d.interfaces) > 0 {
		left = slices.DeleteFunc(slices.Clone(d.interfaces), func(name string) bool { return slices.Contains(d.static, name) })
	}
	if len(left) == 0 {
		return nil
	}
	return slices.Concat(d.words, left)
}
