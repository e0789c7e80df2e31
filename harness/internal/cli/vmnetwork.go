package cli

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/spf13/pflag"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// cloneNetworkFlags give each clone of `vm restore` its network identity.
type cloneNetworkFlags struct{ macs, addresses, gateways, dns []string }

func (f *cloneNetworkFlags) register(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.macs, "mac", nil, "a clone's MAC; repeat it for each clone (default: the guest makes one)")
	flags.StringArrayVar(&f.addresses, "address", nil, "a clone's addresses, as IP/LENGTH with commas between them; repeat it for each clone")
	flags.StringSliceVar(&f.gateways, "gateway", nil, "every clone's router; one for IPv4 and one for IPv6")
	flags.StringSliceVar(&f.dns, "dns", nil, "every clone's DNS servers")
}

// nics returns each clone's NIC, or nil if no flag was given.
func (f *cloneNetworkFlags) nics(clones int) ([]protocol.NIC, error) {
	if len(f.macs)+len(f.addresses)+len(f.gateways)+len(f.dns) == 0 {
		return nil, nil
	}
	for flag, given := range map[string]int{"--mac": len(f.macs), "--address": len(f.addresses)} {
		if given > 0 && given != clones {
			return nil, fmt.Errorf("there are %d of %s; give one for each clone, which is %d", given, flag, clones)
		}
	}
	macs, badMAC := parseEach("--mac", f.macs, protocol.ParseMAC)
	gateways, badGateway := parseEach("--gateway", f.gateways, netip.ParseAddr)
	dns, badDNS := parseEach("--dns", f.dns, netip.ParseAddr)
	err := errors.Join(badMAC, badGateway, badDNS)
	nics := make([]protocol.NIC, clones)
	for i := 0; i < clones && err == nil; i++ {
		nics[i] = protocol.NIC{Gateways: gateways, DNS: dns}
		if len(macs) > 0 {
			nics[i].MAC = macs[i]
		}
		if len(f.addresses) > 0 {
			nics[i].Addresses, err = parseEach("--address", strings.Split(f.addresses[i], ","), netip.ParsePrefix)
		}
		if err == nil {
			err = protocol.ValidateNICs(nics[i : i+1])
		}
	}
	return nics, err
}

func parseEach[V any](flag string, texts []string, parse func(string) (V, error)) (values []V, _ error) {
	for _, text := range texts {
		value, err := parse(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", flag, err)
		}
		values = append(values, value)
	}
	return values, nil
}
