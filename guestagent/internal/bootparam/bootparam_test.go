package bootparam

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestParse(t *testing.T) {
	params := Parse("quiet clonecheck.id=none clonecheck.agent xclonecheck.tap=1 clonecheck.id=a=b\n")
	assert.Equal(t, Params{"agent": "", "id": "a=b"}, params)
	assert.Equal(t, "vsock:1", params.Get("agent", "vsock:1"))
	assert.Equal(t, "a=b", params.Get("id", "acpi"))
}
