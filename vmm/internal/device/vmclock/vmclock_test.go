package vmclock

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestThePageAfterTwoRestores(t *testing.T) {
	page, want := make([]byte, Size), make([]byte, Size)
	Init(page)
	Advance(page)
	Advance(page)
	copy(want, "VCLK\x00\x10\x00\x00\x01\x00\xff\x00"+"\x04\x00\x00\x00"+"\x02\x00\x00\x00\x00\x00\x00\x00"+"\x00\x03")
	want[104] = 2
	assert.Equal(t, want, page)
}

func TestAGuestWithoutTheDeviceKeepsItsMemory(t *testing.T) {
	page := make([]byte, Size)
	Advance(page)
	assert.Equal(t, make([]byte, Size), page)
}
