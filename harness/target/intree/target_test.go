package intree

import (
	"fmt"
	"io/fs"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm"
)

func unopened(err error) *Target {
	return New(Config{Backend: "mine", Open: func() (backend.Backend, error) { return nil, fmt.Errorf("/dev/kvm: %w", err) }})
}

func TestTheLabIsOfferedOnlyForAnAbsentKVM(t *testing.T) {
	for cause, offered := range map[error]bool{kvm.ErrAbsent: true, backend.ErrAbsent: false, fs.ErrPermission: false} {
		target := unopened(cause)
		d, err := target.Describe(t.Context())
		require.NoError(t, err)
		assert.Contains(t, d.Unavailable, cause.Error())
		assert.Equal(t, offered, strings.Contains(d.Unavailable, "--lab always"), d.Unavailable)
		require.NoError(t, target.Close())
	}
}

func TestAnUnclaimedMachineIsRefused(t *testing.T) {
	ours, theirs := net.Pipe()
	go func() { _ = adapter.Serve(unopened(fs.ErrPermission), theirs) }()
	client := adapter.NewClient(ours)
	defer client.Close()
	_, err := client.Describe(t.Context())
	require.NoError(t, err)
	for _, m := range []adapter.Machine{{Devices: []adapter.Device{{Kind: "gpu"}}}, {Mode: "uffd"}, {Parent: "base"}} {
		assert.ErrorIs(t, client.Boot(t.Context(), adapter.BootRequest{Machine: m}), adapter.ErrUnclaimed)
	}
}
