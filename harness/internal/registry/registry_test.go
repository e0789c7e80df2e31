package registry

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/adapter"
)

type fakeVM struct {
	state     adapter.State
	err       error
	hang      chan struct{}
	destroyed int
}

func (v *fakeVM) Status() adapter.Status { return adapter.Status{State: v.state} }

func (v *fakeVM) Destroy() error {
	if v.destroyed++; v.hang != nil {
		<-v.hang
	}
	return v.err
}

func TestANameBelongsToOneVMUntilThatIsDestroyed(t *testing.T) {
	var r Registry[*fakeVM]
	first, second := &fakeVM{state: adapter.Paused, err: errors.New("stuck")}, &fakeVM{}
	require.NoError(t, r.Add("a", first))
	require.ErrorContains(t, r.Add("a", second), `already a VM called "a"`)
	status, err := r.Status("a")
	require.NoError(t, err)
	assert.Equal(t, adapter.Paused, status.State)

	require.ErrorIs(t, r.Destroy("a"), first.err)
	require.NoError(t, r.Destroy("a"), "an unknown VM")
	assert.Equal(t, 1, first.destroyed)
	_, err = r.Status("a")
	require.ErrorContains(t, err, `no VM called "a"`)

	require.NoError(t, r.Add("a", second))
	found, err := r.Find("a")
	require.NoError(t, err)
	assert.Same(t, second, found)
}

func TestDestroyAllGoesOnAfterAFailure(t *testing.T) {
	var r Registry[*fakeVM]
	vms := map[string]*fakeVM{"a": {err: errors.New("a")}, "b": {err: errors.New("b")}}
	for name, vm := range vms {
		require.NoError(t, r.Add(name, vm))
	}
	err := r.DestroyAll()
	require.NoError(t, r.DestroyAll())
	for _, vm := range vms {
		require.ErrorIs(t, err, vm.err)
		assert.Equal(t, 1, vm.destroyed)
	}
}

func TestAHungVMDelaysNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r Registry[*fakeVM]
		hung := &fakeVM{hang: make(chan struct{})}
		defer close(hung.hang)
		require.NoError(t, r.Add("hung", hung))
		go func() { _ = r.Destroy("hung") }()
		synctest.Wait()
		require.NoError(t, r.Add("other", &fakeVM{}))
		require.NoError(t, r.DestroyAll())
		assert.Equal(t, 1, hung.destroyed)
	})
}
