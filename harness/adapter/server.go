package adapter

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/creachadair/jrpc2"
	"github.com/creachadair/jrpc2/handler"
)

// Serve answers the harness on conn until it goes away. The caller must then destroy the target's VMs.
// A request whose Machine has a part that the target did not claim never reaches it.
func Serve(target Target, conn io.ReadWriteCloser) error {
	methods := handler.Map{
		"describe": handler.New(describer(target)),
		"boot":     handler.New(target.Boot),
		"prepare":  handler.New(target.Prepare),
		"pause":    handler.New(target.Pause),
		"resume":   handler.New(target.Resume),
		"snapshot": handler.New(target.Snapshot),
		"restore":  handler.New(target.Restore),
		"cancel":   handler.New(target.Cancel),
		"destroy":  handler.New(target.Destroy),
		"status":   handler.New(target.Status),
		"alter":    handler.New(target.Alter),
	}
	if ballooner, ok := target.(Ballooner); ok {
		methods["balloon"], methods["balloon_stats"] = handler.New(ballooner.Balloon), handler.New(ballooner.BalloonStats)
	}
	var claimed claims
	for name, method := range methods {
		methods[name] = func(ctx context.Context, request *jrpc2.Request) (any, error) {
			var params struct{ Machine Machine }
			if err := request.UnmarshalParams(&params); err != nil {
				return nil, err
			}
			if err := claimed.check(params.Machine); err != nil {
				return nil, err
			}
			result, err := method(ctx, request)
			if description, ok := result.(Description); ok {
				claimed.Store(&description)
			}
			if failure, ok := errors.AsType[*Error](err); ok {
				return nil, jrpc2.Errorf(vmmFailed, "%s", failure.Message).WithData(failure)
			}
			return result, err
		}
	}
	// A cancel must get through however many operations wait.
	const concurrency = 1024
	return jrpc2.NewServer(methods, &jrpc2.ServerOptions{Concurrency: concurrency}).Start(newLines(conn)).Wait()
}

// Stdio returns standard input and output as one connection.
func Stdio() io.ReadWriteCloser {
	return struct {
		io.Reader
		io.WriteCloser
	}{os.Stdin, os.Stdout}
}
