package network

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const sysctlRoot = "/proc/sys/net"

func readSysctl(name string) (string, error) {
	value, err := os.ReadFile(filepath.Join(sysctlRoot, name))
	return strings.TrimSpace(string(value)), err
}

func writeSysctl(name, value string) error {
	return os.WriteFile(filepath.Join(sysctlRoot, name), []byte(value), 0)
}

// override sets a sysctl, if the kernel has it, until undo is called.
func override(name, value string) (undo func()) {
	usual, err := readSysctl(name)
	if err != nil || writeSysctl(name, value) != nil {
		return func() {}
	}
	return func() { _ = writeSysctl(name, usual) }
}

// renewSecrets replaces the two that have a sysctl. The kernel draws the others once, with net_get_random_once.
func (g *Guest) renewSecrets(ctx context.Context) error {
	if slices.ContainsFunc(g.ports, isActive) {
		note(ctx, "Linux cannot renew the keys of TCP sequence numbers, time stamps, SYN cookies, ports and IP IDs that the source had drawn")
	}
	return g.everywhere(func(namespace) error {
		if err := renewFastOpenKey(); err != nil {
			return err
		}
		return renewStableSecrets()
	})
}

func draw() (secret [16]byte) {
	rand.Read(secret[:])
	return secret
}

// renewFastOpenKey also drops the backup key. The key reads as zeros until the kernel has drawn it.
func renewFastOpenKey() error {
	const name = "ipv4/tcp_fastopen_key"
	if key, _ := readSysctl(name); strings.Trim(key, "0-") == "" {
		return nil
	}
	key := draw()
	return writeSysctl(name, fmt.Sprintf("%x-%x-%x-%x", key[:4], key[4:8], key[8:12], key[12:]))
}

// renewStableSecrets replaces each secret of RFC 7217 that is set. A write also changes addr_gen_mode, and one to "default"
// changes that of every interface.
func renewStableSecrets() error {
	const folder = "ipv6/conf/"
	entries, _ := os.ReadDir(filepath.Join(sysctlRoot, folder)) // The kernel may lack IPv6.
	var set []string
	for _, entry := range entries {
		if _, err := readSysctl(folder + entry.Name() + "/stable_secret"); err == nil {
			set = append(set, folder+entry.Name()+"/stable_secret")
		}
	}
	if len(set) == 0 {
		return nil
	}
	var modes []sysctl
	for _, entry := range entries {
		name := folder + entry.Name() + "/addr_gen_mode"
		if mode, err := readSysctl(name); err == nil {
			modes = append(modes, sysctl{name, mode})
		}
	}
	for _, name := range set {
		if err := writeSysctl(name, netip.AddrFrom16(draw()).StringExpanded()); err != nil {
			return err
		}
	}
	for _, mode := range modes {
		if now, _ := readSysctl(mode.name); now != mode.value {
			if err := writeSysctl(mode.name, mode.value); err != nil {
				return err
			}
		}
	}
	return nil
}
