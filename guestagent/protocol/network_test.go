package protocol

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func parseNICs(t *testing.T, text string) (nics []NIC) {
	require.NoError(t, json.Unmarshal([]byte("["+text+"]"), &nics), text)
	return nics
}

func TestValidateNICs(t *testing.T) {
	for _, good := range []string{
		`{}`,
		`{"mac":"52-54-00-AB-00-01","addresses":["10.0.0.7/24","fd00::7/64"],"gateways":["10.0.0.1","fe80::1"],"dns":["127.0.0.53","fd00::1"]}`,
		`{"addresses":["10.0.0.0/31","10.0.1.255/32","10.0.2.255/16","169.254.0.21/30"],"gateways":["192.0.2.1"]}`,
		`{"name":"a","addresses":["fe80::1/64"]},{"name":"b","addresses":["fe80::1/64"]}`,
	} {
		require.NoError(t, ValidateNICs(parseNICs(t, good)), good)
	}
	for bad, want := range map[string]string{
		`{"name":"a/b"}`:                     "that name",
		`{"name":"sixteen-letters-"}`:        "that name",
		`{"mac":"01:00:5e:00:00:01"}`:        "multicast",
		`{"addresses":[""]}`:                 "not a unicast address",
		`{"addresses":["127.0.0.1/8"]}`:      "not a unicast address",
		`{"addresses":["10.0.0.7/0"]}`:       "not a unicast address",
		`{"addresses":["ff02::1/64"]}`:       "not a unicast address",
		`{"addresses":["::ffff:a00:7/120"]}`: "not a unicast address",
		`{"addresses":["10.0.0.0/24"]}`:      "first or last",
		`{"addresses":["10.0.0.255/24"]}`:    "first or last",
		`{"gateways":["0.0.0.0"]}`:           "not a plain unicast",
		`{"dns":["fe80::1%x\nsearch y"]}`:    "not a plain unicast",
		`{"dns":[""]}`:                       "not a plain unicast",
		`{},{"name":"a"}`:                    "each needs its name",
		`{"name":"a"},{"name":"a"}`:          "given twice",

		`{"addresses":["10.0.0.7/24","10.0.0.7/16"]}`:                                     "given twice",
		`{"gateways":["10.0.0.1","10.0.0.2"]}`:                                            "second of its family",
		`{"addresses":["10.0.0.7/24"],"gateways":["10.0.0.7"]}`:                           "its own address",
		`{"dns":["1.1.1.1","1.1.1.2","1.1.1.3","1.1.1.4"]}`:                               "limit is 3",
		`{"name":"a","mac":"02:00:00:00:00:01"},{"name":"b","mac":"02:00:00:00:00:01"}`:   "both given the MAC",
		`{"name":"a","addresses":["fd00::1/64"]},{"name":"b","addresses":["fd00::1/48"]}`: "both given the address",
	} {
		assert.ErrorContains(t, ValidateNICs(parseNICs(t, bad)), want, bad)
	}
}

// fullestNICs are valid, and as long as NICs can be.
func fullestNICs() (nics []NIC) {
	long := func(nic, i int) netip.Addr {
		return netip.MustParseAddr(fmt.Sprintf("fd11:1111:1111:1111:1111:1111:%x:%x", 0x1000+nic, 0x1000+i))
	}
	for i := range MaxNICs {
		nic := NIC{Name: fmt.Sprintf("%15x", 1<<56+i), MAC: MAC{2, byte(i)}, Gateways: []netip.Addr{long(i, 99), netip.MustParseAddr("192.168.100.100")}}
		for j := range MaxAddresses {
			nic.Addresses = append(nic.Addresses, netip.PrefixFrom(long(i, j), 128))
		}
		for j := range MaxDNS {
			nic.DNS = append(nic.DNS, long(i, j))
		}
		nics = append(nics, nic)
	}
	return nics
}

func TestAnOrderThatIsTakenFitsIntoAMessage(t *testing.T) {
	guest := &Declaration{Capabilities: []Step{StepNetwork, CanTakeData}}
	nics, data := fullestNICs(), Data{}
	for i := range MaxDataKeys {
		data[fmt.Sprintf("%02d", i)] = make([]byte, MaxDataBytes/MaxDataKeys-2)
	}
	for _, order := range []Order{{NICs: nics}, {NICs: nics[:1], Data: data}} {
		require.NoError(t, guest.CheckOrder(order))
		assert.True(t, Message{NICs: order.NICs, Data: order.Data}.Fits())
	}
	require.ErrorContains(t, guest.CheckOrder(Order{NICs: nics, Data: data}), "do not fit")
	data["00"] = append(data["00"], 0)
	assert.ErrorContains(t, guest.CheckOrder(Order{Data: data}), "8193 bytes")
}

func TestClippingKeepsWhatTheOrderGave(t *testing.T) {
	guest := parseNICs(t, `{"name":"a","dns":["1.1.1.1","1.1.1.2","1.1.1.3","1.1.1.4"]}`)
	clipped := ClipNICs(guest, parseNICs(t, `{"name":"a","dns":["1.1.1.4"]}`))
	assert.Equal(t, parseNICs(t, `{"name":"a","dns":["1.1.1.4","1.1.1.1","1.1.1.2"]}`), clipped)
}

func TestTheHostBelievesNoGuestThatLacksWhatItWasGiven(t *testing.T) {
	given := order
	given.NICs = parseNICs(t, `{"mac":"02:00:00:00:00:07"}`)
	right, wrong := parseNICs(t, `{"name":"a","mac":"02:00:00:00:00:07"}`), parseNICs(t, `{"name":"a","mac":"02:00:00:00:00:01"}`)
	for _, told := range [][2][]NIC{{nil, right}, {wrong, right}, {right, nil}, {right, wrong}} {
		clone := Clone{Guest: declared, Order: given, Host: scripted(func(request Message) []Message {
			if request.Type == Commit {
				return []Message{{Type: Ready, Transaction: request.Transaction, NICs: told[1]}}
			}
			ack := acknowledge(request)
			ack.NICs = told[0]
			return []Message{ack}
		})}
		err := clone.Repair(t.Context())
		if err == nil {
			err = clone.Commit(t.Context())
		}
		assert.ErrorIs(t, err, ErrBadAcknowledgement)
	}
}

func TestDataReachesNoTranscriptOrError(t *testing.T) {
	var transcript strings.Builder
	host := scripted(func(request Message) []Message {
		ack := acknowledge(request)
		ack.Data = request.Data
		return []Message{ack}
	})
	host.Transcript = &transcript
	guest, given := *declared, order
	guest.Capabilities, given.Data = append(Steps(), CanTakeData), Data{"token": []byte("hunter2")}
	_, err := host.Repair(t.Context(), &guest, given)
	require.NoError(t, err)
	assert.Equal(t, 2, strings.Count(transcript.String(), `"data_keys":["token"]`))
	assert.NotContains(t, transcript.String(), `"data":`)
	assert.Equal(t, `["token"] ["token"]`, fmt.Sprintf("%s %#v", given.Data, given.Data))
	for _, key := range []string{"", ".hunter2", "-hunter2", "hunter2/x", "hunter2\n", strings.Repeat("hunter2", 10)} {
		err := Data{key: nil}.Validate()
		require.Error(t, err)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func FuzzNICs(f *testing.F) {
	f.Add(`[{"name":"a","mac":"02:00:00:00:00:01","addresses":["10.0.0.7/24"],"gateways":["fe80::1"],"dns":["::1"]}]`)
	f.Fuzz(func(t *testing.T, text string) {
		var nics []NIC
		if json.Unmarshal([]byte(text), &nics) == nil && ValidateNICs(nics) == nil {
			assert.NoError(t, CheckNICs(nics, ClipNICs(nics, nics)))
		}
	})
}
