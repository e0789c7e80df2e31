package setup

import (
	"context"

	"github.com/clonecheck/clonecheck/harness/internal/worker"
)

// Call runs one command with a setup of its own. Progress may be nil.
func Call[Params, Result any](ctx context.Context, options Options, command worker.Command[Params, Result], params Params, progress func(line string)) (result Result, err error) {
	s, err := Open(ctx, options)
	if err != nil {
		return result, err
	}
	defer s.Close()
	client, _, err := s.AttachAvailable(ctx)
	if err != nil {
		return result, err
	}
	defer client.Stop()
	return command.Call(ctx, client, params, progress)
}
