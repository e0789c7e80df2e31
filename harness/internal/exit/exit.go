// Package exit gives errors the exit codes of the command line.
package exit

import "errors"

// Code is the program's exit status.
type Code int

// The codes of errors.
const (
	// Failed is a fault of what was tested: a VMM, a guest or a snapshot.
	Failed Code = 1
	// Broken is wrong usage, or a fault of the harness, an adapter or the host. It is the default.
	Broken Code = 2
	// Unavailable means that nothing of what was asked can run on this host.
	Unavailable Code = 3
)

type codedError struct {
	error
	code Code
}

func (e codedError) Unwrap() error { return e.error }

// Wrap gives err the code. It returns nil for nil.
func (c Code) Wrap(err error) error {
	if err == nil {
		return nil
	}
	return codedError{err, c}
}

// New returns an error with the code.
func (c Code) New(message string) error { return c.Wrap(errors.New(message)) }

// Of returns the outermost code in err, and 0 for nil.
func Of(err error) Code {
	if err == nil {
		return 0
	}
	if coded, ok := errors.AsType[codedError](err); ok {
		return coded.code
	}
	return Broken
}
