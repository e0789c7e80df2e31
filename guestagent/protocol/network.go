package protocol

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// These limits keep a message within MaxMessageBytes.
const (
	// MaxNICs is the most NICs in a message.
	MaxNICs = 16
	// MaxAddresses is the most addresses of one NIC in a message.
	MaxAddresses = 8
	// MaxDNS is the most DNS servers of one NIC in a message. It is MAXNS, the number that glibc and musl read.
	MaxDNS = 3
)

// NIC is a network interface's identity: in an order what it is to have, and in a reply what it has.
type NIC struct {
	// Name is the guest's name for it. An order may leave it out if the guest has one NIC.
	Name      string         `json:"name,omitempty"`
	MAC       MAC            `json:"mac,omitzero"`
	Addresses []netip.Prefix `json:"addresses,omitempty"`
	// Gateways has at most one router for IPv4 and one for IPv6.
	Gateways []netip.Addr `json:"gateways,omitempty"`
	DNS      []netip.Addr `json:"dns,omitempty"`
}

// MAC is an Ethernet address. Zero means none.
type MAC [6]byte

// ParseMAC reads an address such as 52:54:00:12:34:56.
func ParseMAC(text string) (MAC, error) {
	raw, err := net.ParseMAC(text)
	if err != nil || len(raw) != len(MAC{}) {
		return MAC{}, fmt.Errorf("%.40q is not a MAC such as 52:54:00:12:34:56", text)
	}
	return MAC(raw), nil
}

// IsZero says whether there is no address.
func (m MAC) IsZero() bool { return m == MAC{} }

// String returns six pairs of hex digits with colons between them.
func (m MAC) String() string { return net.HardwareAddr(m[:]).String() }

// MarshalText returns the form of String.
func (m MAC) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText is ParseMAC.
func (m *MAC) UnmarshalText(text []byte) (err error) {
	*m, err = ParseMAC(string(text))
	return err
}

// ValidateNICs rejects an order that no guest could carry out.
func ValidateNICs(order []NIC) error {
	if len(order) > MaxNICs {
		return fmt.Errorf("%d NICs are given, and the limit is %d", len(order), MaxNICs)
	}
	for i, nic := range order {
		if err := nic.validate(); err != nil {
			return fmt.Errorf("%s: %w", nic.label(), err)
		}
		if nic.Name == "" && len(order) > 1 {
			return errors.New("several NICs are given, so each needs its name")
		}
		for _, other := range order[:i] {
			if other.Name == nic.Name {
				return fmt.Errorf("%s is given twice", nic.label())
			}
			if other.MAC == nic.MAC && !nic.MAC.IsZero() {
				return fmt.Errorf("%s and %s are both given the MAC %s", other.label(), nic.label(), nic.MAC)
			}
			for _, address := range nic.Addresses {
				if other.has(address.Addr()) && !address.Addr().IsLinkLocalUnicast() {
					return fmt.Errorf("%s and %s are both given the address %s", other.label(), nic.label(), address.Addr())
				}
			}
		}
	}
	return nil
}

func (n NIC) label() string {
	if n.Name == "" {
		return "the NIC"
	}
	return fmt.Sprintf("the NIC %.20q", n.Name)
}

func (n NIC) has(address netip.Addr) bool {
	return slices.ContainsFunc(n.Addresses, func(own netip.Prefix) bool { return own.Addr() == address })
}

func (n NIC) validate() error {
	switch {
	// This is dev_valid_name in Linux's net/core/dev.c.
	case len(n.Name) > 15 || n.Name == "." || n.Name == ".." || strings.ContainsAny(n.Name, "/: \t\n\v\f\r\x00"):
		return errors.New("no interface in Linux can have that name")
	case n.MAC[0]&1 != 0:
		return fmt.Errorf("the MAC %s is a multicast address: its first byte must be even", n.MAC)
	case len(n.Addresses) > MaxAddresses:
		return fmt.Errorf("%d addresses are given, and the limit is %d", len(n.Addresses), MaxAddresses)
	case len(n.DNS) > MaxDNS:
		return fmt.Errorf("%d DNS servers are given, and the limit is %d", len(n.DNS), MaxDNS)
	}
	for i, address := range n.Addresses {
		if err := validateAddress(address); err != nil {
			return err
		}
		if (NIC{Addresses: n.Addresses[:i]}).has(address.Addr()) {
			return fmt.Errorf("the address %s is given twice", address.Addr())
		}
	}
	for i, gateway := range n.Gateways {
		if err := n.validateGateway(gateway, n.Gateways[:i]); err != nil {
			return err
		}
	}
	for _, server := range n.DNS {
		if !isUnicast(server) && (!server.IsLoopback() || !isPlain(server)) {
			return fmt.Errorf("the DNS server %.60q is not a plain unicast address", server)
		}
	}
	return nil
}

// isPlain excludes a zone, which is free text, and IPv4 in the form of IPv6.
func isPlain(address netip.Addr) bool { return address.Zone() == "" && !address.Is4In6() }

func isUnicast(address netip.Addr) bool {
	return isPlain(address) && (address.IsGlobalUnicast() || address.IsLinkLocalUnicast())
}

func validateAddress(address netip.Prefix) error {
	if !address.IsValid() || address.Bits() == 0 || !isUnicast(address.Addr()) {
		return fmt.Errorf("the address %s is not a unicast address with a prefix length, such as 10.0.0.7/24", address)
	}
	// RFC 3021 lets a /31 use both of its addresses.
	if address.Addr().Is4() && address.Bits() < 31 {
		if address == address.Masked() || !address.Contains(address.Addr().Next()) {
			return fmt.Errorf("the address %s is the first or last of its subnet, which no host can have", address)
		}
	}
	return nil
}

func (n NIC) validateGateway(gateway netip.Addr, earlier []netip.Addr) error {
	sameFamily := func(other netip.Addr) bool { return other.Is4() == gateway.Is4() }
	switch {
	case !isUnicast(gateway):
		return fmt.Errorf("the gateway %.60q is not a plain unicast address", gateway)
	case slices.ContainsFunc(earlier, sameFamily):
		return fmt.Errorf("the gateway %s is the second of its family: give one for IPv4 and one for IPv6", gateway)
	case n.has(gateway):
		return fmt.Errorf("the gateway %s is its own address", gateway)
	}
	return nil
}

// NameNICs returns an order in which each NIC has the name of one of the guest's.
func NameNICs(order, guest []NIC) ([]NIC, error) {
	names := make([]string, len(guest))
	for i, nic := range guest {
		names[i] = nic.Name
	}
	order = slices.Clone(order)
	for i, nic := range order {
		switch {
		case len(guest) == 0:
			return nil, errors.New("a network identity is given, but the guest has no NIC")
		case nic.Name == "" && len(guest) == 1:
			order[i].Name = names[0]
		case nic.Name == "":
			return nil, fmt.Errorf("the guest has the NICs %.20q, so name the one that is meant", names)
		case !slices.Contains(names, nic.Name):
			return nil, fmt.Errorf("the guest has no NIC %.20q, only %.20q", nic.Name, names)
		}
	}
	return order, nil
}

// CheckNICs says what of an order a guest's NICs lack.
func CheckNICs(order, guest []NIC) error {
	order, err := NameNICs(order, guest)
	if err != nil {
		return err
	}
	for _, wanted := range order {
		nic := guest[slices.IndexFunc(guest, func(nic NIC) bool { return nic.Name == wanted.Name })]
		if !wanted.MAC.IsZero() && nic.MAC != wanted.MAC {
			return fmt.Errorf("%s has the MAC %s, not %s", nic.label(), nic.MAC, wanted.MAC)
		}
		for _, err := range []error{
			lacks(nic, "address", nic.Addresses, wanted.Addresses),
			lacks(nic, "gateway", nic.Gateways, wanted.Gateways),
			lacks(nic, "DNS server", nic.DNS, wanted.DNS),
		} {
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func lacks[T comparable](nic NIC, what string, has, wanted []T) error {
	for _, value := range wanted {
		if !slices.Contains(has, value) {
			return fmt.Errorf("%s lacks the %s %v", nic.label(), what, value)
		}
	}
	return nil
}

// ClipNICs cuts a guest's account of its NICs to the limits of a message. What the order named comes first, and so stays.
func ClipNICs(guest, order []NIC) []NIC {
	guest = slices.Clone(guest[:min(len(guest), MaxNICs)])
	for i, nic := range guest {
		var wanted NIC
		if at := slices.IndexFunc(order, func(other NIC) bool { return other.Name == nic.Name }); at >= 0 {
			wanted = order[at]
		}
		guest[i].Addresses = clip(nic.Addresses, wanted.Addresses, MaxAddresses)
		guest[i].Gateways = clip(nic.Gateways, wanted.Gateways, 2)
		guest[i].DNS = clip(nic.DNS, wanted.DNS, MaxDNS)
	}
	return guest
}

func clip[T comparable](has, wanted []T, limit int) []T {
	var first, rest []T
	for _, value := range has {
		if slices.Contains(wanted, value) {
			first = append(first, value)
		} else {
			rest = append(rest, value)
		}
	}
	return append(first, rest...)[:min(len(has), limit)]
}
