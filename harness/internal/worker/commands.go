package worker

import (
	"context"
	"errors"

	"github.com/creachadair/jrpc2"
	"github.com/creachadair/jrpc2/handler"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/reports"
)

// progressMethod is a call from the worker. Unlike notifications, calls arrive in order.
const progressMethod = "progress"

type progressParams struct{ Line string }

// Command drives the attached target as a case does, but has parameters and a result in place of a verdict.
type Command[Params, Result any] struct {
	Name string
	// Run is called in the worker. A command that outlasts one case must report progress within each such time.
	Run func(ctx context.Context, session *harness.Session, params Params, progress func(line string)) (Result, error)
}

// AnyCommand is a Command of any types.
type AnyCommand interface {
	register(handler.Map, *caseService)
}

func (cmd Command[Params, Result]) method() Method[Params, Result] {
	return Method[Params, Result]("command." + cmd.Name)
}

// Call runs the command in a worker whose Services list it. Progress may be nil.
func (cmd Command[Params, Result]) Call(ctx context.Context, c *Client, params Params, progress func(line string)) (Result, error) {
	ctx, alive, cancel := c.watchForHang(ctx)
	defer cancel()
	c.mu.Lock()
	c.progress = func(line string) {
		if alive(); progress != nil {
			progress(line)
		}
	}
	c.mu.Unlock()
	return call(ctx, c, cmd.method(), params)
}

func (c *Client) receiveProgress(_ context.Context, request *jrpc2.Request) (any, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var params progressParams
	err := request.UnmarshalParams(&params)
	if err == nil {
		c.progress(params.Line)
	}
	return None{}, err
}

func (cmd Command[Params, Result]) register(methods handler.Map, s *caseService) {
	cmd.method().Handle(methods, func(ctx context.Context, params Params) (Result, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		result, err := cmd.Run(ctx, &s.common, params, func(line string) {
			// It fails only if the caller has gone, which also ends ctx.
			_, _ = jrpc2.ServerFromContext(ctx).Callback(ctx, progressMethod, progressParams{line})
		})
		if ended, ok := errors.AsType[*harness.OutcomeError](err); ok {
			err = codeOf(ended.Outcome).Wrap(err)
		}
		return result, err
	})
}

func codeOf(outcome reports.Outcome) exit.Code {
	switch outcome {
	case reports.Fail, reports.Blocked:
		return exit.Failed
	case reports.Unsupported, reports.Unavailable, reports.NotApplicable:
		return exit.Unavailable
	}
	return exit.Broken
}
