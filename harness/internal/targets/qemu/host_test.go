package qemu

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCPUOption(t *testing.T) {
	properties := map[string]any{"avx": true, "amx-tile": false, "pcommit": true, "min-xlevel": 2147483658.0, "model-id": "A CPU, 8 cores"}
	assert.Equal(t, "base,enforce=on,avx=on,min-xlevel=2147483658,model-id=A CPU  8 cores", cpuOption("base", properties))
}
