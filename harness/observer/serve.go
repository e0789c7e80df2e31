package observer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/creachadair/jrpc2"
	"github.com/creachadair/jrpc2/channel"
	"github.com/creachadair/jrpc2/handler"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/internal/exit"
)

// errCannotTrace is the only error with which an observer exits with the status exit.Unavailable.
var errCannotTrace = exit.Unavailable.New("this host does not let the observer trace the adapter")

// Serve runs an observer. Args are those after Role. It returns once the command has ended and the
// client has gone. Whatever the command has started is killed when this process exits.
func Serve(args []string) error {
	if len(args) > 1 && args[0] == filterFiles {
		return execFiltered(args[1:])
	}
	var host Host
	if len(args) < 2 || json.Unmarshal([]byte(args[0]), &host) != nil {
		return errors.New("this command is for clonecheck's own use")
	}
	const controlFD = 3
	unix.CloseOnExec(controlFD)
	control := os.NewFile(controlFD, "control")

	// Docker's default seccomp profile allows ptrace, but pidfd_getfd only with CAP_SYS_PTRACE.
	trial, err := borrow(os.Getpid(), controlFD)
	if err != nil {
		return fmt.Errorf("%w: %w; a container needs --cap-add SYS_PTRACE", errCannotTrace, err)
	}
	unix.Close(trial)

	kvm := &interposer{host: host}
	kvm.begin(Faults{})
	ended := make(chan error, 1)
	command := args[1:]
	if host.Files {
		command = withFileFilter(args, command)
	}
	if err := trace(command, kvm, func(err error) {
		kvm.adapterEnded()
		ended <- err
	}); err != nil {
		return fmt.Errorf("%w: %w", errCannotTrace, err)
	}
	// The harness learns of the adapter's end from these pipes, so no copy may stay open here.
	os.Stdin.Close()
	os.Stdout.Close()

	_ = jrpc2.NewServer(handler.Map{
		watchMethod: handler.New(func(_ context.Context, faults Faults) error {
			kvm.begin(faults)
			return nil
		}),
		recordMethod: handler.New(func(context.Context) (Record, error) { return kvm.seen() }),
	}, nil).Start(channel.Line(control, control)).Wait()
	return <-ended
}
