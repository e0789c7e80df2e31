package resources

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestDenseSnapshotsNeedDiskAndMemory(t *testing.T) {
	assert.Empty(t, lackOfRoom(2, 4096, 9000, 5000, false))
	assert.Contains(t, lackOfRoom(2, 4096, 8000, 50000, false), "scratch folder has 8000")
	assert.Contains(t, lackOfRoom(2, 4096, 9000, 4000, false), "the host has 4000")
	assert.Contains(t, lackOfRoom(2, 4096, 9000, 12000, true), "12800 MiB of memory", "a tmpfs takes memory too")
}
