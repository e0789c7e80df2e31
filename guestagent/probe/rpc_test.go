package probe

import (
	"encoding/json"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/guestagent/internal/frame"
)

func TestAnEchoOfTheRequestIsNotItsResult(t *testing.T) {
	ours, theirs := net.Pipe()
	go func() {
		defer theirs.Close()
		payload, _ := frame.NewReader(theirs, maxMessageBytes).Next()
		var request message
		_ = json.Unmarshal(payload, &request)
		_, _ = theirs.Write(frame.Encode(payload))
		_ = send(theirs, message{ID: request.ID}, "result")
	}()
	client := NewClient(ours)
	defer client.Close()
	result, err := Op[string, string]{"any"}.Call(t.Context(), client, "argument")
	require.NoError(t, err)
	assert.Equal(t, "result", result)
}
