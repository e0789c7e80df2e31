package audit

import (
	"path"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/clonecheck/clonecheck/guestagent/probe/auditprobe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/internal/scan"
	"github.com/clonecheck/clonecheck/reports/auditreport"
)

const (
	networkKind = "network"
	// dhcpClient is the one value that the host reads, on the link.
	dhcpClient = "DHCP client identifier"
)

// nicOf returns the guest's NIC, if the target can attach one.
func nicOf(t *harness.T) []string {
	if t.Description.Has(adapter.HasNIC) {
		return []string{adapter.NIC}
	}
	return nil
}

// addLease adds the identifier under which a VM holds its lease. A clone that has asked for none holds its source's.
func addLease(network *auditprobe.Network, client string, source auditprobe.Network) {
	if network.Values == nil {
		return
	}
	network.Values[dhcpClient] = source.Values[dhcpClient]
	if client != "" {
		network.Values[dhcpClient] = []scan.Digest{scan.Digest(xxhash.Sum64String(client))}
	}
}

// networkValue returns a value in the source and in each clone.
func (b *boot) networkValue(name string) (source, first, second []scan.Digest) {
	return b.source.Network.Values[name], b.clones[0].Network.Values[name], b.clones[1].Network.Values[name]
}

func (b *boot) compareNetwork(name string) comparison {
	source, first, second := b.networkValue(name)
	share := func(a, b []scan.Digest) bool {
		return slices.ContainsFunc(a, func(value scan.Digest) bool { return slices.Contains(b, value) })
	}
	switch {
	case share(first, second):
		return comparison{verdict: auditreport.Repeats, reason: "It is the same in both clones."}
	case share(source, first) || share(source, second):
		return comparison{verdict: auditreport.Repeats, reason: "One clone still has its source's."}
	case name == scan.IPv4Address && len(source) > 0 && min(len(first), len(second)) == 0:
		return comparison{verdict: auditreport.Missing, reason: "The source had one, and a repaired clone has none."}
	case len(first)+len(second) == 0:
		return comparison{verdict: auditreport.Absent}
	}
	return comparison{verdict: auditreport.Differs}
}

func (j *judgement) judgeNetwork() {
	const (
		configured = "If the image sets a fixed one, take that out. "
		byHost     = "Let the guest ask DHCP. If your host gives each clone an address with `guest repair --address`, give --allow."
		shared     = "Do not set it in a hook or a service that runs again. If all clones are meant to share it, give --allow."
	)
	for _, value := range []struct{ name, recipe string }{
		{scan.MAC, configured + "If your host gives each clone one with `guest repair --mac`, give --allow."},
		{scan.IPv4Address, configured + byHost},
		{scan.IPv6Address, configured + byHost},
		{dhcpClient, configured + "Have the client derive it from the MAC or the machine ID, or delete its stored DUID in a post-restore hook."},
		{scan.FastOpenKey, shared},
		{scan.StableSecret, shared},
	} {
		raw, found := j.raw.compareNetwork(value.name), j.repaired.compareNetwork(value.name)
		if raw.verdict != auditreport.Absent || found.verdict != auditreport.Absent {
			r := row{Kind: networkKind, Name: value.name, Raw: raw.verdict, Repaired: found.verdict, Detail: found.reason, Recipe: value.recipe}
			if value.name == scan.FastOpenKey || value.name == scan.StableSecret {
				r.Harm = auditreport.Secret
			}
			j.add(r)
		}
	}
	j.judgeSockets()
	j.judgeTCPSecrets()
	switch source := j.repaired.source.Network.Values; {
	case len(source[scan.MAC]) == 0:
		j.result.NotExamined = append(j.result.NotExamined, "the guest's MAC, addresses and DHCP lease: the target attaches no NIC, or the kernel has no driver for it")
	case len(source[dhcpClient]) == 0:
		j.result.NotExamined = append(j.result.NotExamined, "the guest's DHCP lease: it had taken none on its virtio NIC before the snapshot")
	}
}

// judgeSockets finds the sockets that a repaired clone has kept on an address which it has given up.
func (j *judgement) judgeSockets() {
	addresses := func(report auditprobe.Report) []scan.Digest {
		return slices.Concat(report.Network.Values[scan.IPv4Address], report.Network.Values[scan.IPv6Address])
	}
	ports, old := map[string][]string{}, addresses(j.repaired.source)
	for _, clone := range j.repaired.clones {
		for _, socket := range clone.Network.Sockets {
			if slices.Contains(old, socket.Address) && !slices.Contains(addresses(clone), socket.Address) {
				ports[socket.Holder] = append(ports[socket.Holder], socket.Port)
			}
		}
	}
	for _, holder := range sortedKeys(ports) {
		list := slices.Compact(slices.Sorted(slices.Values(ports[holder])))
		j.add(row{
			Kind: networkKind, Name: holder + ":socket", Raw: auditreport.NotCompared, Repaired: auditreport.Repeats, CommandLines: j.commandLines(holder),
			Detail: "It is still bound to its source's address, which a repaired clone no longer has, on " + strings.Join(list[:min(len(list), 8)], ", ") + ".",
			Recipe: "Have it listen on 0.0.0.0 or ::, bind again on a signal from a post-restore hook, or restart it.",
		}, holder)
	}
}

// judgeTCPSecrets gives a note, since no image can mend it. The keys are those of net/core/secure_seq.c,
// net/ipv4/syncookies.c and __ip_select_ident.
func (j *judgement) judgeTCPSecrets() {
	r := row{
		Kind: networkKind, Name: "the kernel's TCP secrets", Raw: auditreport.NotCompared, Repaired: auditreport.Note,
		Detail: "Linux draws its keys for TCP sequence numbers, time stamps, source ports, SYN cookies and IP IDs once, each at its first use, and no repair can renew them. " +
			"Someone inside one clone can predict those values in another, if the key is from before the snapshot.",
	}
	switch j.repaired.compareNetwork(auditprobe.TimestampOffset).verdict {
	case auditreport.Repeats:
		r.Detail += " Both repaired clones have the same offset in their time stamps, so that key is shared."
	case auditreport.Differs:
		r.Detail += " The repaired clones have different offsets in their time stamps, but one TCP connection in the source would draw that key."
	}
	if raw := j.raw.compareNetwork(auditprobe.TimestampOffset).verdict; raw != auditreport.Absent {
		r.Raw = raw
	}
	j.add(r)
}

// isLeaseFile knows where DHCP clients and resolvers keep what a server has told them. The identifier that a client
// sends is compared on the link, whichever file it comes from.
func isLeaseFile(name string) bool {
	return path.Base(name) == "resolv.conf" || slices.ContainsFunc([]string{
		"/var/lib/dhcp/*lease*", "/var/lib/dhclient/*lease*", "/var/lib/NetworkManager/*.lease", "/var/lib/dhcpcd*/*.lease*",
		"/run/NetworkManager/devices/*", "/run/resolvconf/interface*/*",
	}, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // The patterns are valid.
		return matched
	})
}
