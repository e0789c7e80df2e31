// Package worker is the process that works beside the hypervisor, on this host or in a lab. It serves cases,
// commands and VMs with typed JSON-RPC calls. The caller keeps the terminal and the user's files, so nothing
// that happens to a worker can lose a finished result.
package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/creachadair/jrpc2"
	"github.com/creachadair/jrpc2/handler"

	"github.com/clonecheck/clonecheck/harness/internal/exit"
)

// Method is a call with its types. Params must encode as a JSON object.
type Method[Params, Result any] string

// None is the parameters or the result of a call that has none.
type None struct{}

// ErrEnded is wrapped by the error of a call whose connection ended before its answer.
var ErrEnded = errors.New("the connection ended")

// Call makes the call. An error of the handler comes back with its text and its exit code.
func (m Method[Params, Result]) Call(ctx context.Context, client *jrpc2.Client, params Params) (result Result, err error) {
	// Only the name is logged: parameters and results hold consoles and transcripts.
	slog.Debug("worker call", "method", string(m))
	started := time.Now()
	err = client.CallResult(ctx, string(m), params, &result)
	slog.Debug("worker answer", "method", string(m), "took", time.Since(started), "failed", err != nil)
	remote, _ := errors.AsType[*jrpc2.Error](err)
	switch {
	case err == nil:
		return result, nil
	case ctx.Err() != nil:
		return result, context.Cause(ctx)
	case remote != nil && remote.Code > 0:
		return result, exit.Code(remote.Code).New(remote.Message)
	}
	return result, fmt.Errorf("%w: %w", ErrEnded, err)
}

// Handle adds the method's handler to methods. The JSON-RPC code of its error is the error's exit code.
func (m Method[Params, Result]) Handle(methods handler.Map, serve func(context.Context, Params) (Result, error)) {
	methods[string(m)] = handler.New(func(ctx context.Context, params Params) (Result, error) {
		result, err := serve(ctx, params)
		if err != nil {
			return result, jrpc2.Errorf(jrpc2.Code(exit.Of(err)), "%v", err)
		}
		return result, nil
	})
}
