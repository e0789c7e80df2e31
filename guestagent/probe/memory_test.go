package probe

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestStampsShowLostMovedAndStalePages(t *testing.T) {
	memory := make([]byte, 8*pageSize)
	stampPages(memory, 0, 1)
	stampPages(memory[:pageSize], 0, 2)
	stampPages(memory[:2*pageSize], 1, 2)
	want := Stamps{Pages: 2, Head: 2, Rest: 1}
	assert.Zero(t, wrongPages(memory, want))
	assert.Equal(t, 2, wrongPages(memory, Stamps{Rest: 1}), "pages with another key")

	clear(memory[3*pageSize+1024:][:512])
	assert.Equal(t, 1, wrongPages(memory, want), "a lost sector")
	copy(memory[5*pageSize:], memory[6*pageSize:][:pageSize])
	assert.Equal(t, 2, wrongPages(memory, want), "and a moved page")
}
