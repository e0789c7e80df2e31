package client

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/internal/linux"
)

const networkdName = "systemd-networkd"

// networkd gets a file for each interface, which comes before the guest's own. A drop-in cannot remove an address or a route.
type networkd struct{ command []string }

func networkdFile(folder string, link Link) string {
	return filepath.Join("/run/systemd/netif", folder, strconv.Itoa(link.Index))
}

// networkFile returns "" for an interface that networkd does not manage.
func networkFile(link Link) string {
	text, _ := os.ReadFile(networkdFile("links", link))
	state := parseINI("[state]\n"+string(text), false)
	if state.get("state", "ADMIN_STATE") == "unmanaged" {
		return ""
	}
	return state.get("state", "NETWORK_FILE")
}

func (networkd) serves(link Link) bool { return networkFile(link) != "" }
func (n networkd) arguments() []string { return n.command }

func (networkd) instruct(settings Settings) error {
	path := networkFile(settings.Link)
	dropIns := map[string]string{}
	for _, folder := range []string{"/lib", "/usr/lib", "/usr/local/lib", "/run", "/etc"} {
		dir := filepath.Join(folder, "systemd/network", filepath.Base(path)+".d")
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if strings.HasSuffix(entry.Name(), ".conf") {
				dropIns[entry.Name()] = filepath.Join(dir, entry.Name())
			}
		}
	}
	paths := []string{path}
	for _, name := range slices.Sorted(maps.Keys(dropIns)) {
		paths = append(paths, dropIns[name])
	}
	var file ini
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		file = append(file, parseINI(string(text), true)...)
	}
	if err := os.Remove(networkdFile("leases", settings.Link)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return linux.Write("/run/systemd/network/00-00-clonecheck-"+settings.Name+".network", renewNetwork(file, settings).String(), 0o644)
}

// renewNetwork returns a systemd.network(5) file with nothing that names the source.
func renewNetwork(file ini, settings Settings) ini {
	file.drop("Match", func(entry) bool { return true })
	file.set("Match", "Name", settings.Name)
	file.drop("Link", keys("MACAddress"))
	if settings.Member {
		return file
	}
	file.drop("Network", keys("IPv6StableSecretAddress"))
	for _, name := range []string{"DHCP", "DHCPv4", "DHCPv6"} {
		file.drop(name, keys("ClientIdentifier", "DUIDType", "DUIDRawData", "IAID", "RequestAddress", "Hostname"))
	}
	file.set("DHCPv4", "ClientIdentifier", "mac")
	file.set("DHCPv6", "DUIDType", "link-layer")
	file = replaceFamily(replaceFamily(file, settings.IPv4, false), settings.IPv6, true)
	if settings.IPv4.Given {
		if slices.Contains([]string{"yes", "true", "on", "1", "both", "ipv6", "v6"}, file.get("Network", "DHCP")) {
			file.set("Network", "DHCP", "ipv6")
		} else {
			file.set("Network", "DHCP", "no")
		}
	}
	// When it starts, networkd would remove these and add them again.
	if len(settings.IPv4.Addresses)+len(settings.IPv6.Addresses) > 0 && !settings.Lease.IsValid() && file.get("Network", "KeepConfiguration") == "" {
		file.set("Network", "KeepConfiguration", "static")
	}
	if len(settings.DNS) > 0 {
		file.set("Network", "DNS", join(settings.DNS, " "))
		file.drop("DHCP", keys("UseDNS"))
		for _, name := range []string{"DHCPv4", "DHCPv6", "IPv6AcceptRA"} {
			file.set(name, "UseDNS", "no")
		}
	} else if len(settings.UsualDNS) > 0 && file.get("Network", "DNS") == "" {
		file.set("Network", "DNS", join(settings.UsualDNS, " "))
	}
	return file
}

func replaceFamily(file ini, family Family, ipv6 bool) ini {
	if !family.Given && !family.GatewayGiven {
		return file
	}
	matches := func(value string) bool {
		return value != "" && (strings.Contains(value, ":") || value == "_ipv6ra") == ipv6
	}
	file.drop("Network", func(e entry) bool { return (e.key == "Address" || e.key == "Gateway") && matches(e.value) })
	file.drop("Route", func(e entry) bool { return family.Given && e.key == "PreferredSource" && matches(e.value) })
	if family.GatewayGiven && ipv6 {
		file.set("IPv6AcceptRA", "UseGateway", "no")
	} else if family.GatewayGiven {
		file.set("DHCPv4", "UseGateway", "no")
	}
	file = slices.DeleteFunc(file, func(s *section) bool {
		get := func(key string) string { return ini{s}.get(s.name, key) }
		isDefault := (get("Destination") == "" || strings.HasSuffix(get("Destination"), "/0")) && get("Table") == ""
		return s.name == "Address" && matches(get("Address")) || s.name == "Route" && matches(get("Gateway")) && isDefault
	})
	for _, address := range family.Addresses {
		file = append(file, &section{"Address", []entry{{"Address", address.String()}, {"DuplicateAddressDetection", "none"}}})
	}
	if family.Gateway.IsValid() {
		file = append(file, &section{"Route", []entry{
			{"Gateway", family.Gateway.String()}, {"Metric", strconv.Itoa(family.Metric)}, {"GatewayOnLink", strconv.FormatBool(family.OnLink)},
		}})
	}
	return file
}
