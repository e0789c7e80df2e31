package adapter

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

func TestTheDefaultMachineIsNotSent(t *testing.T) {
	for _, m := range []Machine{{}, {Devices: []Device{}}} {
		text, err := json.Marshal([]any{BootRequest{Machine: m}, SnapshotRequest{Machine: m}, RestoreRequest{Machine: m}})
		require.NoError(t, err)
		assert.NotContains(t, string(text), "machine")
	}
}

func TestNICsReachOnlyATargetThatClaimsThem(t *testing.T) {
	target, client, _ := serve(t, nil)
	close(target.release)
	request := RestoreRequest{VPs: new(1), NICs: []protocol.NIC{{MAC: protocol.MAC{2, 0, 0, 0, 0, 7}}}}
	restore := func(claims ...Capability) error {
		target.description = Description{Protocol: Protocol, Name: "n", Unavailable: "u", Capabilities: claims}
		_, err := client.Describe(t.Context())
		require.NoError(t, err)
		_, err = client.Restore(t.Context(), request)
		return err
	}
	require.ErrorIs(t, restore(Repair, HasNIC), ErrUnclaimed)
	assert.Empty(t, target.requests)
	require.NoError(t, restore(NetworkIdentity))
	assert.Contains(t, <-target.requests, "restore")
}

func TestOnlyAClaimedMachineReachesATarget(t *testing.T) {
	whole := Machine{Devices: []Device{{Kind: "disk", Path: "a"}, {Kind: "nic"}}, Mode: "uffd", Parent: "b"}
	for _, test := range []struct {
		capabilities []Capability
		modes        []string
		refusal      string
	}{
		{nil, nil, `"device:disk"`},
		{[]Capability{"device:disk", "nic", DiffSnapshots}, []string{"uffd"}, `"device:nic"`},
		{[]Capability{"device:disk", "device:nic", DiffSnapshots}, []string{"pci"}, `no mode "uffd"`},
		{[]Capability{"device:disk", "device:nic"}, []string{"uffd"}, `"diff-snapshots"`},
		{[]Capability{"device:disk", "device:nic", DiffSnapshots}, []string{"pci", "uffd"}, ""},
	} {
		target, client, _ := serve(t, nil)
		target.description = Description{Protocol: Protocol, Name: "n", Unavailable: "u", Capabilities: test.capabilities, Modes: test.modes}
		close(target.release)
		boot, snapshot, restore := BootRequest{Machine: whole}, SnapshotRequest{Machine: whole}, RestoreRequest{Machine: whole, VPs: new(1)}
		require.ErrorIs(t, client.Boot(t.Context(), boot), ErrUnclaimed, "before any description")
		_, err := client.Describe(t.Context())
		require.NoError(t, err)

		for method, send := range map[string]func(context.Context) error{
			"boot":     func(ctx context.Context) error { return client.Boot(ctx, boot) },
			"snapshot": func(ctx context.Context) error { return client.Snapshot(ctx, snapshot) },
			"restore": func(ctx context.Context) error {
				_, err := client.Restore(ctx, restore)
				return err
			},
		} {
			err := send(t.Context())
			if test.refusal == "" {
				require.NoError(t, err, method)
				assert.Contains(t, <-target.requests, fmt.Sprintf("%+v", whole))
				continue
			}
			require.ErrorIs(t, err, ErrUnclaimed, "%s: only the client's own refusal has this type", method)
			require.ErrorContains(t, err, test.refusal)
			assert.NotErrorAs(t, err, new(*Error))

			// Serve refuses it too, from a client that does not check.
			_, err = client.rpc.Call(t.Context(), method, map[string]any{"vm": "a", "vps": 1, "machine": whole})
			require.ErrorContains(t, err, test.refusal, method)
			assert.NotErrorAs(t, client.explain(t.Context(), method, err), new(*Error))
			assert.Empty(t, target.requests)
		}
	}
}
