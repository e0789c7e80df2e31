package network

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/internal/linux"
	"github.com/clonecheck/clonecheck/guestagent/internal/network/client"
)

const (
	// resolvedUpstream lists the servers behind systemd-resolved's stub.
	resolvedUpstream = "/run/systemd/resolve/resolv.conf"
	resolvedDropIn   = "/run/systemd/resolved.conf.d/clonecheck.conf"
)

var resolvedStub = netip.AddrFrom4([4]byte{127, 0, 0, 53})

func serversIn(text string) (servers []netip.Addr) {
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) >= 2 && fields[0] == "nameserver" {
			if server, err := netip.ParseAddr(fields[1]); err == nil {
				servers = append(servers, server.WithZone("").Unmap())
			}
		}
	}
	return servers
}

// replaceServers keeps the other lines of resolv.conf(5).
func replaceServers(text string, servers []netip.Addr) string {
	var result strings.Builder
	for _, server := range servers {
		fmt.Fprintln(&result, "nameserver", server)
	}
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) == 0 || fields[0] != "nameserver" {
			result.WriteString(line)
		}
	}
	return result.String()
}

// readResolver says whether systemd-resolved decides which servers are asked.
func readResolver() (servers []netip.Addr, isResolved bool) {
	text, _ := os.ReadFile(client.ResolvConf)
	servers = serversIn(string(text))
	upstream, err := os.ReadFile(resolvedUpstream)
	if err == nil && (slices.Contains(servers, resolvedStub) || string(upstream) == string(text)) {
		return serversIn(string(upstream)), true
	}
	return servers, false
}

func nameservers() []netip.Addr {
	servers, _ := readResolver()
	return servers
}

// setDNS applies the servers that were given, or else those of a lease that no daemon keeps. A network manager gets them too.
func (g *Guest) setDNS() error {
	var servers []netip.Addr
	inUse, isResolved := readResolver()
	unmanaged := false
	for _, p := range g.ports {
		own := p.order.DNS
		if len(own) == 0 && g.origins[p.lease.address.Addr()].setsDNS && p.keeper == nil {
			own = p.lease.dns
		}
		for _, server := range own {
			if !slices.Contains(servers, server) {
				servers = append(servers, server)
			}
		}
		if isResolved && len(own) > 0 {
			p.resolverDNS, unmanaged = own, unmanaged || p.manager() == nil
		}
	}
	switch {
	case len(servers) == 0, slices.Equal(servers, inUse):
		return nil
	case unmanaged:
		// The routing domain "~." puts these before the servers that a link has from the source.
		return linux.Write(resolvedDropIn, "[Resolve]\nDNS=\nDNS="+strings.Trim(fmt.Sprint(servers), "[]")+"\nDomains=~.\n", 0o644)
	case isResolved:
		return nil
	}
	text, _ := os.ReadFile(client.ResolvConf)
	return linux.Write(client.ResolvConf, replaceServers(string(text), servers), 0o644)
}
