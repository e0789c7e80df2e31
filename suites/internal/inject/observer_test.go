package inject

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/clonecheck/clonecheck/harness/observer"
)

func TestASampleOfCallsHasEveryKindForTheFirstAndLastVP(t *testing.T) {
	call := func(name string, vp, nth int) observer.Call {
		return observer.Call{Request: observer.Request{Name: name}, VP: vp, Nth: nth}
	}
	var calls, want []observer.Call
	for nth := range 300 {
		calls = append(calls, call("KVM_CHECK_EXTENSION", observer.NoVP, nth+1))
	}
	want = append(want, calls[0], calls[299])
	for vp := range 3 {
		for kind := range 10 {
			if calls = append(calls, call(fmt.Sprint("KVM_", kind), vp, 1)); vp != 1 {
				want = append(want, calls[len(calls)-1])
			}
		}
	}
	assert.Equal(t, want, sampleKinds(calls))
	assert.Equal(t, calls[:mostSwept], sampleKinds(slices.Clone(calls[:mostSwept])), "a short sweep is whole")
}
