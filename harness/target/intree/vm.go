package intree

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/vmlog"
	"github.com/clonecheck/clonecheck/vmm"
)

// vm is a machine under the name that the harness gave it.
type vm struct {
	record record

	// opMu is held for a whole operation.
	opMu sync.Mutex
	logs []*os.File
	// stopTyping is set if the console has a source.
	stopTyping context.CancelFunc

	mu sync.Mutex
	// cancel ends the operation in progress, and is nil between operations.
	cancel    context.CancelFunc
	destroyed bool
	// machine is nil until it is created, and stays nil if that failed; see createErr.
	machine   *vmm.Machine
	createErr error
	paused    bool
}

func (v *vm) operate(ctx context.Context, r adapter.Request, operation func(context.Context) error) error {
	v.opMu.Lock()
	defer v.opMu.Unlock()
	timeout := vmm.DefaultTimeout
	if r.TimeoutMS > 0 {
		timeout = time.Duration(r.TimeoutMS) * time.Millisecond
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	v.record.begin(r.Controls)
	v.mu.Lock()
	if v.cancel = cancel; v.destroyed {
		cancel()
	}
	v.mu.Unlock()

	err := operation(ctx)

	paused := v.machine != nil && v.machine.Paused()
	v.record.end(v.machine != nil && v.machine.Err() == nil && !paused)
	v.mu.Lock()
	v.cancel, v.paused = nil, paused
	v.mu.Unlock()
	if failure := describe(err); failure != nil {
		return failure
	}
	return err
}

// describe returns a failure of the VMM in the protocol's form, and nil for any other error.
func describe(err error) *adapter.Error {
	failure, ok := errors.AsType[*vmm.Error](err)
	if !ok {
		return nil
	}
	described := &adapter.Error{
		Message: failure.Error(), Cause: adapter.Cause(failure.Cause), Phase: string(failure.Phase),
		Refused: failure.Refused, WorkloadMayHaveRun: failure.WorkloadMayHaveRun,
	}
	if failure.VP != vmm.NoVP {
		described.VP = &failure.VP
	}
	if failure.Undo != nil {
		described.Undo = failure.Undo.Error()
	}
	mismatches, _ := errors.AsType[vmm.CPUMismatchError](failure.Err)
	for _, mismatch := range mismatches {
		described.Mismatches = append(described.Mismatches, string(mismatch.Kind))
	}
	return described
}

func (v *vm) adopt(machine *vmm.Machine, err error) {
	if err != nil {
		v.closeLogs()
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.machine, v.createErr = machine, err
}

func (v *vm) typeFrom(source string) error {
	ctx, cancel := context.WithCancel(context.Background())
	v.stopTyping = cancel
	return adapter.CopyConsoleSource(ctx, source, func(text []byte) error { return v.machine.Type(ctx, text) })
}

func (v *vm) cancelOperation() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.cancel != nil {
		v.cancel()
	}
}

func (v *vm) Status() adapter.Status {
	status := v.record.status()
	v.mu.Lock()
	defer v.mu.Unlock()
	switch {
	case v.cancel != nil || v.machine == nil && v.createErr == nil:
		status.State = adapter.Busy
	case v.machine == nil:
		status.State, status.Error = adapter.Stopped, describe(v.createErr)
	case v.machine.Err() != nil:
		status.State, status.Error = adapter.Stopped, describe(v.machine.Err())
	case v.paused:
		status.State = adapter.Paused
	default:
		status.State = adapter.Running
	}
	return status
}

func (v *vm) Destroy() error {
	v.mu.Lock()
	v.destroyed = true
	v.mu.Unlock()
	v.cancelOperation()
	v.opMu.Lock()
	defer v.opMu.Unlock()
	defer v.closeLogs()
	if v.stopTyping != nil {
		v.stopTyping()
	}
	if v.machine == nil {
		return nil
	}
	v.record.begin(adapter.Controls{})
	return v.machine.Close()
}

func (v *vm) openLogs(dir string, options *vmm.Options) error {
	for name, writer := range map[string]*io.Writer{adapter.ConsoleFile: &options.Console, adapter.TranscriptFile: &options.Transcript} {
		file, err := os.Create(filepath.Join(dir, name))
		if err != nil {
			v.adopt(nil, err)
			return err
		}
		v.logs = append(v.logs, file)
		*writer = vmlog.Capped(file)
	}
	return nil
}

func (v *vm) closeLogs() {
	for _, file := range v.logs {
		file.Close()
	}
	v.logs = nil
}
