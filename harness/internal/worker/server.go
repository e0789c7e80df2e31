package worker

import (
	"context"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/creachadair/jrpc2"
	"github.com/creachadair/jrpc2/channel"
	"github.com/creachadair/jrpc2/handler"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/internal/child"
	"github.com/clonecheck/clonecheck/vmm/backend"
)

// concurrency lets a VM's events, input and snapshot wait at once. The default is one in a lab.
const concurrency = 16

// Services is what a program offers in its workers.
type Services struct {
	// Requirements give the cases' checks their harm.
	Requirements []harness.Requirement
	Cases        []harness.Case
	Commands     []AnyCommand
	// OpenBackend opens a hypervisor for StartVMs and CheckSnapshot.
	OpenBackend func(name string) (backend.Backend, error)
}

// LogCalls makes this process, and the workers that it starts, log their calls.
func LogCalls(to io.Writer) {
	slog.SetDefault(slog.New(slog.NewTextHandler(to, &slog.HandlerOptions{Level: slog.LevelDebug})))
}

// Serve is a worker's whole life: it answers on standard input and output until the input ends or a signal
// comes, and then ends what it has started. Args are the arguments after Role.
func Serve(services Services, args []string) error {
	if len(args) == 2 && args[0] == linkArg {
		return serveLink(args[1])
	}
	if slices.Contains(args, verboseArg) {
		LogCalls(os.Stderr)
	}
	// A write to a caller that has died must fail, and not kill the worker before it has cleaned up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, end := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer end()

	cases, vms := &caseService{cases: services.Cases, requirements: services.Requirements}, &vmService{open: services.OpenBackend}
	methods := handler.Map{}
	cases.register(methods)
	vms.register(methods)
	for _, command := range services.Commands {
		command.register(methods, cases)
	}
	server := jrpc2.NewServer(methods, &jrpc2.ServerOptions{Concurrency: concurrency, AllowPush: true})
	// The end of the pipe ends the calls in progress. Standard input itself cannot be interrupted.
	requests, feed := io.Pipe()
	go func() {
		defer end()
		_, _ = io.Copy(feed, os.Stdin)
	}()
	context.AfterFunc(ctx, func() {
		feed.Close()
		// The parent may be dead, so a worker that is stuck in its clean-up must end itself.
		time.AfterFunc(child.KeeperGrace, func() { os.Exit(2) })
	})
	server.Start(channel.Line(requests, os.Stdout))
	err := server.Wait()
	cases.stopTargets()
	vms.close()
	return err
}
