package adapter

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type modal struct{ served }

func (m *modal) DescribeMode(_ context.Context, mode string) (Description, error) {
	d := m.description
	d.Note = mode
	return d, nil
}

func TestATargetIsDescribedInAModeThatItHas(t *testing.T) {
	target := &modal{served{description: Description{
		Protocol: Protocol, Name: "n", Transport: Vsock, GenerationDevice: "none", MaxVPs: 1,
		ClockPolicies: []ClockPolicy{{Name: "frozen"}}, Modes: []string{"a", "b"},
	}}}
	ours, theirs := net.Pipe()
	go func() { _ = Serve(target, theirs) }()
	client := NewClient(ours)
	defer client.Close()
	for _, mode := range []string{"b", ""} {
		d, err := client.DescribeMode(t.Context(), mode)
		require.NoError(t, err)
		assert.Equal(t, mode, d.Note)
	}
	_, err := client.DescribeMode(t.Context(), "c")
	assert.EqualError(t, err, `unknown --mode "c": n has a, b`)
}
