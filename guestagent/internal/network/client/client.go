// Package client hands a clone's NICs over to the guest's DHCP clients and network managers. Each is killed, since a gentler
// end may release the source's lease, and starts again with the clone's settings. Only a guest's agent may use it.
package client

import (
	"bytes"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/process"
)

// ResolvConf names the DNS servers.
const ResolvConf = "/etc/resolv.conf"

// Link is an interface.
type Link struct {
	Name  string
	Index int
}

// Settings is what a clone's interface is to keep.
type Settings struct {
	Link
	// Member is set for the member of a bridge or bond, which has no other settings.
	Member     bool
	IPv4, IPv6 Family
	// Lease is the address that DHCP has granted to the client identifier of type 1 with the MAC, if any.
	Lease netip.Addr
	// DNS replaces all other servers. UsualDNS is the source's, for an interface that no longer gets any by DHCP.
	DNS, UsualDNS []netip.Addr
}

// Family is an interface's static addresses of one family, and its default route.
type Family struct {
	// Given is set if they replace those that the daemon's configuration has, and GatewayGiven if the route does.
	Given, GatewayGiven bool
	Addresses           []netip.Prefix
	Gateway             netip.Addr
	Metric              int
	OnLink              bool
}

// wantsDHCP is also true for an interface that is still without an address.
func (s Settings) wantsDHCP() bool { return s.Lease.IsValid() || len(s.IPv4.Addresses) == 0 }

// program is what differs between the kinds of daemon.
type program interface {
	serves(link Link) bool
	// instruct writes files, and may change what arguments returns.
	instruct(settings Settings) error
	// arguments returns nil if the daemon has nothing left to do.
	arguments() []string
}

// Daemon is a running client.
type Daemon struct {
	program
	name string
	pid  int
	home home
	// original is its command line.
	original []string
	// foreground is set if it stays the child of what started it, which may then start it again.
	foreground bool
	ipv6       bool
	instructed bool
	// next is set from Kill until Start.
	next *start
}

func (d *Daemon) String() string { return d.name }

// Serves says whether the daemon configures an interface.
func (d *Daemon) Serves(link Link) bool { return d.serves(link) }

// IsStranger says whether the agent cannot control the daemon.
func (d *Daemon) IsStranger() bool {
	_, is := d.program.(stranger)
	return is
}

// IsManager says whether the daemon also keeps static addresses and DNS servers.
func (d *Daemon) IsManager() bool { return d.name == networkdName || d.name == networkManagerName }

// DoesIPv4 is false for a client of DHCPv6.
func (d *Daemon) DoesIPv4() bool { return !d.ipv6 }

// Instruct takes effect when the daemon starts again.
func (d *Daemon) Instruct(settings Settings) error {
	d.instructed = true
	return d.instruct(settings)
}

// HasApplied is false while a restarted daemon may still remove the address that it has just been granted.
func (d *Daemon) HasApplied(link Link) bool {
	if d.name != networkdName {
		return true
	}
	_, err := os.Stat(networkdFile("leases", link))
	return err == nil
}

// stranger is taken to serve the interfaces that another program would, or else all.
type stranger struct{ like program }

func (s stranger) serves(link Link) bool { return s.like == nil || s.like.serves(link) }
func (stranger) instruct(Settings) error { return nil }
func (stranger) arguments() []string     { return nil }

// Find returns the daemons of the agent's network namespace. Homes may be nil.
func Find(homes Homes) (daemons []*Daemon, err error) {
	pids, err := process.Others()
	for _, pid := range pids {
		text, _ := os.ReadFile(process.File(pid, "cmdline"))
		d := recognise(strings.Split(string(bytes.TrimSuffix(text, []byte{0})), "\x00"))
		if d == nil || !sharesAll(pid, "ns/net", "ns/user") {
			continue
		}
		// Any user can give a process such a name, and the agent would start it again as root.
		proc, _ := procfs.NewProc(pid)
		status, statusErr := proc.NewStatus()
		stat, statErr := proc.Stat()
		if statusErr != nil || statErr != nil {
			continue
		}
		d.pid, d.home = pid, homes[pid]
		switch isRoot := status.UIDs[0] == 0 && status.UIDs[1] == 0; {
		case !isRoot && (d.name != networkdName || status.CapEff&(1<<unix.CAP_NET_ADMIN) == 0), process.Name(stat.PPID) == networkManagerName:
			continue
		case !sharesAll(pid, "root"), homes != nil && d.home.service == "" && !sharesAll(pid, "ns/mnt"):
			d.name, d.program = "the "+d.name+" of a container", stranger{d.program}
		}
		daemons = append(daemons, d)
	}
	return daemons, err
}

// sharesAll compares links in /proc with the agent's. A kernel that lacks a kind of namespace has one for all.
func sharesAll(pid int, links ...string) bool {
	return !slices.ContainsFunc(links, func(link string) bool {
		own, ownErr := os.Stat("/proc/self/" + link)
		other, _ := os.Stat(process.File(pid, link))
		return ownErr == nil && !os.SameFile(own, other)
	})
}

// recognise returns nil for any other program.
func recognise(command []string) *Daemon {
	first := 1
	if filepath.Base(command[0]) == "busybox" && len(command) > 1 {
		first = 2
	}
	// dhcpcd overwrites its command line with "dhcpcd: ...".
	name, _, _ := strings.Cut(command[first-1], ":")
	d := &Daemon{name: filepath.Base(name), original: command}
	switch d.name {
	case networkdName:
		d.program = networkd{command}
	case networkManagerName:
		d.program, d.foreground = &networkManager{command: command}, slices.Contains(command, "--no-daemon") || slices.Contains(command, "-n")
	case "dhclient":
		parsed := parseDhclient(command)
		d.program, d.foreground, d.ipv6 = parsed, parsed.has("-d"), parsed.has("-6")
	case "udhcpc", "udhcpc6":
		parsed := parseUdhcpc(command[:first], command[first:], d.name == "udhcpc6")
		d.program, d.ipv6 = parsed, parsed.ipv6
		// A plain assignment would compile to a SETGE to memory, which QEMU 7.2's TCG gets wrong if the store faults.
		if parsed.has('f') {
			d.foreground = true
		}
	case "dhcpcd", "connmand", "wickedd-dhcp4":
		d.program = stranger{}
	default:
		return nil
	}
	return d
}
