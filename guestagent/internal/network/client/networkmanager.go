package client

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/internal/linux"
)

const (
	networkManagerName = "NetworkManager"
	nmRun, nmLib       = "/run/NetworkManager", "/var/lib/NetworkManager"
)

// networkManager gets a profile in /run, which hides the one with the same UUID on the disk.
type networkManager struct{ command []string }

func readKeyfile(path string) ini {
	text, _ := os.ReadFile(path)
	return parseINI(string(text), false)
}

func nmDeviceFile(link Link) string { return filepath.Join(nmRun, "devices", strconv.Itoa(link.Index)) }

// findProfile returns the interface's active profile, which is empty if another plugin than keyfile stores it.
func findProfile(link Link) (uuid, path string, profile ini) {
	if uuid = readKeyfile(nmDeviceFile(link)).get("device", "connection-uuid"); uuid == "" {
		return "", "", nil
	}
	for _, folder := range []string{"/run", "/etc", "/usr/lib"} {
		paths, _ := filepath.Glob(folder + "/NetworkManager/system-connections/*")
		for _, path := range paths {
			if profile := readKeyfile(path); profile.get("connection", "uuid") == uuid {
				return uuid, path, profile
			}
		}
	}
	return uuid, "", nil
}

func (*networkManager) serves(link Link) bool {
	uuid, _, profile := findProfile(link)
	return uuid != "" && profile.get(".nmmeta", "external") != "true"
}

func (n *networkManager) arguments() []string { return n.command }

func (*networkManager) instruct(settings Settings) error {
	uuid, path, profile := findProfile(settings.Link)
	if profile == nil {
		if settings.Member {
			return nil
		}
		profile = plainProfile(uuid, &settings)
	}
	// A profile for several interfaces cannot hold the addresses of one.
	if many := profile.get("connection", "multi-connect"); many != "" && many != "0" && many != "1" {
		sum := sha256.Sum256([]byte(uuid + settings.Name))
		uuid, path = fmt.Sprintf("%x-%x-%x-%x-%x", sum[:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16]), ""
		profile.set("connection", "uuid", uuid)
		profile.set("connection", "multi-connect", "1")
		profile.set("connection", "autoconnect-priority", "999")
		device := readKeyfile(nmDeviceFile(settings.Link))
		device.set("device", "connection-uuid", uuid)
		if err := linux.Replace(nmDeviceFile(settings.Link), device.String()); err != nil {
			return err
		}
	}
	if !strings.HasPrefix(path, nmRun) {
		path = filepath.Join(nmRun, "system-connections", "clonecheck-"+settings.Name+".nmconnection")
	}
	// Without this it compares the interface with the profile, and leaves one that differs to itself, with a lease that expires.
	takeOver := fmt.Sprintf("[device-clonecheck-%s]\nmatch-device=interface-name:=%[1]s\nkeep-configuration=no\n", settings.Name)
	return errors.Join(
		linux.Write(path, renewProfile(profile, settings).String(), 0o600),
		linux.Write(filepath.Join(nmRun, "conf.d", "clonecheck-"+settings.Name+".conf"), takeOver, 0o644),
		forgetLeases(settings.Name), renewSecretKey())
}

func forgetLeases(name string) error {
	for _, folder := range []string{nmLib, nmRun} {
		paths, _ := filepath.Glob(filepath.Join(folder, "*-"+name+".lease"))
		for _, path := range paths {
			if err := linux.Replace(path, ""); err != nil {
				return err
			}
		}
	}
	return nil
}

// renewSecretKey replaces the source of its stable IPv6 addresses and DUIDs. See _host_id_read in its nm-core-utils.c.
func renewSecretKey() error {
	const path = nmLib + "/secret_key"
	if _, err := os.Stat(path); err != nil {
		return nil //nolint:nilerr // It makes a key when it finds none.
	}
	key := make([]byte, 32)
	rand.Read(key)
	return linux.Replace(path, "nm-v2:"+base64.StdEncoding.EncodeToString(key))
}

// plainProfile stands in for one that the agent cannot read. The interface's static addresses then count as given.
func plainProfile(uuid string, settings *Settings) (profile ini) {
	profile.set("connection", "id", settings.Name)
	profile.set("connection", "uuid", uuid)
	profile.set("connection", "type", "ethernet")
	settings.IPv4.Given = !settings.wantsDHCP()
	settings.IPv6.Given = len(settings.IPv6.Addresses) > 0
	return profile
}

// renewProfile returns an nm-settings-keyfile(5) file with nothing that names the source.
func renewProfile(profile ini, settings Settings) ini {
	profile.set("connection", "interface-name", settings.Name)
	ethernet := "ethernet"
	if slices.ContainsFunc(profile, func(s *section) bool { return s.name == "802-3-ethernet" }) {
		ethernet = "802-3-ethernet"
	}
	profile.drop(ethernet, keys("mac-address"))
	profile.drop("bridge", keys("mac-address"))
	profile.set(ethernet, "cloned-mac-address", "preserve")
	if settings.Member {
		return profile
	}
	profile.set("ipv4", "dhcp-client-id", "mac")
	profile.set("ipv6", "dhcp-duid", "ll")
	for _, name := range []string{"ipv4", "ipv6"} {
		family, isOther := settings.IPv4, netip.Addr.Is6
		if name == "ipv6" {
			family, isOther = settings.IPv6, netip.Addr.Is4
		}
		profile.drop(name, keys("dhcp-hostname", "dhcp-fqdn"))
		if profile.get(name, "method") == "" {
			profile.set(name, "method", "auto")
		}
		if family.Given || family.GatewayGiven && len(family.Addresses) > 0 {
			replaceAddresses(&profile, name, family)
		} else if family.GatewayGiven {
			// The key "gateway" needs an address, and "never-default" keeps DHCP's router out.
			profile.set(name, "never-default", "true")
			profile.set(name, "route999", fmt.Sprintf("%s,%s,%d", netip.PrefixFrom(family.Gateway, 0).Masked(), family.Gateway, family.Metric))
		}
		// A family without addresses may have no servers.
		if method := profile.get(name, "method"); method != "auto" && method != "manual" && method != "dhcp" {
			continue
		}
		servers := settings.DNS
		if len(servers) > 0 {
			profile.set(name, "ignore-auto-dns", "true")
		} else if servers = settings.UsualDNS; len(servers) == 0 || profile.get(name, "dns") != "" {
			continue
		}
		profile.set(name, "dns", join(slices.DeleteFunc(slices.Clone(servers), isOther), ";"))
	}
	return profile
}

func replaceAddresses(profile *ini, name string, family Family) {
	// Router advertisements go on beside given IPv6 addresses.
	if family.Given && (name == "ipv4" || profile.get(name, "method") != "auto") {
		profile.set(name, "method", "manual")
	}
	profile.drop(name, func(e entry) bool {
		return slices.Contains([]string{"address", "addresses", "gateway"}, strings.TrimRight(e.key, "0123456789"))
	})
	for i, address := range family.Addresses {
		profile.set(name, "address"+strconv.Itoa(i+1), address.String())
	}
	if family.Gateway.IsValid() {
		profile.drop(name, keys("never-default", "route999"))
		profile.set(name, "gateway", family.Gateway.String())
		profile.set(name, "route-metric", strconv.Itoa(family.Metric))
	}
}
