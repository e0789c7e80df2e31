package qemu

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLabsSpreadOverCores(t *testing.T) {
	namespace := fmt.Sprintf("clonecheck-test-%d", os.Getpid())
	claim := func() (int, func()) { return claimCore(namespace, []int{2, 5}) }
	first, releaseFirst := claim()
	defer releaseFirst()
	second, releaseSecond := claim()
	assert.ElementsMatch(t, []int{2, 5}, []int{first, second})
	releaseSecond()
	third, releaseThird := claim()
	defer releaseThird()
	assert.Equal(t, second, third)
}

func TestARunsLabsStayApartBesideAnotherRun(t *testing.T) {
	namespace := fmt.Sprintf("clonecheck-test-apart-%d", os.Getpid())
	_, releaseOther := claimCore(namespace, []int{2})
	defer releaseOther()
	var own labsByCore
	first, releaseFirst := own.claim(namespace, []int{2, 5})
	defer releaseFirst()
	second, releaseSecond := own.claim(namespace, []int{2, 5})
	defer releaseSecond()
	assert.Equal(t, []int{5, 2}, []int{first, second})
}
