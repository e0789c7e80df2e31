package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/internal/handshake"
	"github.com/clonecheck/clonecheck/harness/internal/interrupt"
)

// orderFlags are what `guest repair` gives a clone.
type orderFlags struct {
	identity                       protocol.Identity
	vps                            int
	macs, addresses, gateways, dns []string
	data, dataFiles                []string
	required                       []string
}

func (f *orderFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.identity.Hostname, "hostname", "", "the clone's host name (default: a random one)")
	flags.StringVar(&f.identity.MachineID, "machine-id", "", "its machine ID, as 32 hex digits (default: a random one)")
	flags.StringVar(&f.identity.BootID, "boot-id", "", "its boot ID, as a UUID (default: a random one)")
	flags.IntVar(&f.vps, "vps", 0, "the number of VPs to have online (default: the source's)")
	flags.StringArrayVar(&f.macs, "mac", nil, "a NIC's `[NIC=]MAC` (default: the one that its device now has if that is new, or else a random one)")
	flags.StringArrayVar(&f.addresses, "address", nil, "a NIC's IPv4 and IPv6 addresses, as `[NIC=]IP/LENGTH,...` (default: DHCP is asked again)")
	flags.StringArrayVar(&f.gateways, "gateway", nil, "a NIC's gateway for each family, as `[NIC=]IP,...`")
	flags.StringArrayVar(&f.dns, "dns", nil, "a NIC's DNS servers, as `[NIC=]IP,...`")
	flags.StringArrayVar(&f.data, "data", nil, "a `KEY=VALUE` for the hooks; other users can see it, so give a secret with --data-file")
	flags.StringArrayVar(&f.dataFiles, "data-file", nil, "a `KEY=FILE` for the hooks, whose value is that file's exact bytes")
	flags.StringSliceVar(&f.required, "require", nil, "refuse a guest that cannot do these `STEPS`, such as network")
}

// read returns an order that a clone of that prepare can carry out.
func (f *orderFlags) read(ctx context.Context, prepared handshake.Result) (order protocol.Order, err error) {
	order = protocol.Order{Identity: f.identity, VPs: f.vps}
	if order.NICs, err = f.readNICs(prepared.Guest.NICs); err != nil {
		return order, err
	}
	// A pipe may never end.
	if order.Data, err = interrupt.Call(ctx, 0, f.readData); err != nil {
		return order, fmt.Errorf("reading the data: %w", err)
	}
	required := make([]protocol.Step, len(f.required))
	for i, step := range f.required {
		required[i] = protocol.Step(step)
	}
	return order, handshake.CheckOrder(prepared, order, required...)
}

func (f *orderFlags) readNICs(source []protocol.NIC) (nics []protocol.NIC, err error) {
	const anIP = "an IP address such as 10.0.0.1 or fd00::1"
	for _, flag := range []struct {
		name      string
		arguments []string
		add       func(nic *protocol.NIC, value string) error
	}{
		{"mac", f.macs, setMAC},
		{"address", f.addresses, func(nic *protocol.NIC, value string) error {
			return addParsed(&nic.Addresses, value, netip.ParsePrefix, "an IP address with its prefix length, such as 10.0.0.7/24 or fd00::7/64")
		}},
		{"gateway", f.gateways, func(nic *protocol.NIC, value string) error {
			return addParsed(&nic.Gateways, value, netip.ParseAddr, anIP)
		}},
		{"dns", f.dns, func(nic *protocol.NIC, value string) error { return addParsed(&nic.DNS, value, netip.ParseAddr, anIP) }},
	} {
		for _, argument := range flag.arguments {
			// A NIC's name may have an equals sign, and a value cannot.
			cut := strings.LastIndexByte(argument, '=')
			name, values := argument[:max(cut, 0)], argument[cut+1:]
			if name == "" && len(source) == 1 {
				name = source[0].Name
			}
			at := slices.IndexFunc(nics, func(nic protocol.NIC) bool { return nic.Name == name })
			if at < 0 {
				at, nics = len(nics), append(nics, protocol.NIC{Name: name})
			}
			for value := range strings.SplitSeq(values, ",") {
				if err := flag.add(&nics[at], strings.TrimSpace(value)); err != nil {
					return nil, fmt.Errorf("--%s: %w", flag.name, err)
				}
			}
		}
	}
	return nics, nil
}

func setMAC(nic *protocol.NIC, value string) error {
	mac, err := protocol.ParseMAC(value)
	switch {
	case err != nil:
		return err
	case mac.IsZero():
		return errors.New("no NIC can have a MAC of all zeros")
	case !nic.MAC.IsZero():
		return fmt.Errorf("one NIC is given both %s and %s: with several NICs, write NIC=MAC", nic.MAC, mac)
	}
	nic.MAC = mac
	return nil
}

func addParsed[T any](list *[]T, text string, parse func(string) (T, error), want string) error {
	value, err := parse(text)
	if err != nil {
		return fmt.Errorf("%.60q is not %s", text, want)
	}
	*list = append(*list, value)
	return nil
}

// readData quotes nothing but valid keys in its errors, since a mistyped argument may be the secret itself.
func (f *orderFlags) readData() (protocol.Data, error) {
	data := protocol.Data{}
	for i, argument := range slices.Concat(f.data, f.dataFiles) {
		key, text, found := strings.Cut(argument, "=")
		if !found {
			return nil, errors.New("write --data KEY=VALUE, or --data-file KEY=FILE")
		}
		if _, given := data[key]; given {
			return nil, fmt.Errorf("the key %q is given twice", key)
		}
		data[key] = nil
		err := data.Validate()
		if err != nil {
			return nil, err
		}
		if i < len(f.data) {
			data[key] = []byte(text)
		} else if data[key], err = readValue(text); err != nil {
			if failure, ok := errors.AsType[*fs.PathError](err); ok {
				err = failure.Err
			}
			return nil, fmt.Errorf("the file of the key %q: %w", key, err)
		}
	}
	return data, nil
}

func readValue(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	value, err := io.ReadAll(io.LimitReader(file, protocol.MaxDataBytes+1))
	if err == nil && len(value) > protocol.MaxDataBytes {
		err = fmt.Errorf("it is over the limit of %d bytes", protocol.MaxDataBytes)
	}
	return value, err
}
