package contract

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTopologyValidate(t *testing.T) {
	require.NoError(t, Topology{Capacity: 1, Online: 1}.Validate(1))
	require.NoError(t, Topology{Capacity: 8, Online: 2}.Validate(8))
	require.ErrorContains(t, Topology{Capacity: 9, Online: 2}.Validate(8), "limit of 8")
	for _, bad := range []Topology{{}, {Capacity: 4}, {Capacity: 4, Online: 5}, {Capacity: -1, Online: -1}} {
		require.ErrorContains(t, bad.Validate(8), "do not fit")
	}
}

func TestCheckTarget(t *testing.T) {
	topology := Topology{Capacity: 4, Online: 2}
	for canOnline, want := range map[bool][]int{true: {2, 3, 4}, false: {2}} {
		var accepted []int
		for target := -1; target <= 6; target++ {
			if topology.CheckTarget(target, canOnline) == nil {
				accepted = append(accepted, target)
			}
		}
		require.Equal(t, want, accepted)
	}
	require.ErrorContains(t, topology.CheckTarget(5, true), "2 to 4")
	require.ErrorContains(t, topology.CheckTarget(3, false), "can online")
}
