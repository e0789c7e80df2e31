package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/restart"
	"github.com/clonecheck/clonecheck/internal/scan"
	"github.com/clonecheck/clonecheck/reports/auditreport"
)

// Names is a list whose entries need not be UTF-8, which JSON would demand.
type Names []string

// MarshalText implements encoding.TextMarshaler.
func (n Names) MarshalText() (text []byte, _ error) {
	for _, name := range n {
		text = strconv.AppendQuote(text, name)
	}
	return text, nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (n *Names) UnmarshalText(text []byte) error {
	for rest := string(text); rest != ""; {
		quoted, err := strconv.QuotedPrefix(rest)
		if err != nil {
			return err
		}
		name, _ := strconv.Unquote(quoted) // QuotedPrefix has checked it.
		*n, rest = append(*n, name), rest[len(quoted):]
	}
	return nil
}

// Plan is what the user asks of an audit.
type Plan struct {
	// A snapshot is taken Delay after the console has shown Until, or without that after the guest has become idle.
	// Each clone is read once it is idle, and after Settle.
	Until         string
	Delay, Settle time.Duration
	// HookTimeout is zero for the default.
	HookTimeout time.Duration
	// Timeout bounds the whole audit, unless it is zero. Spent is the part of it that is gone when Run starts.
	Timeout, Spent time.Duration
	// Files are patterns, on top of the usual ones.
	Files, Commands Names
	// WarmUps run before the snapshot, and then the commands do.
	WarmUps Names
	// Allowed lists the files, patterns, commands and processes that may repeat.
	Allowed Names
	// Restart adds to the image's list of what the agent starts afresh in each clone.
	Restart Names
	// Dir and Env are the image's, for the commands.
	Dir string
	Env Names
	// OwnInit says that the image's init is PID 1.
	OwnInit bool
	BuiltIn
}

// These keep each step of an audit within the time of a case.
const (
	maxWait        = 20 * time.Second
	maxHookTimeout = 10 * time.Minute
)

// Validate names the flag that is wrong.
func (p *Plan) Validate() error {
	if min(p.Delay, p.Settle) < 0 || max(p.Delay, p.Settle) > maxWait {
		return fmt.Errorf("--for and --settle take 0s to %v; for a slow start, use --until", maxWait)
	}
	if p.HookTimeout < 0 || p.HookTimeout > maxHookTimeout {
		return fmt.Errorf("--hook-timeout takes up to %v", maxHookTimeout)
	}
	if p.Timeout < 0 {
		return errors.New("--timeout takes a time such as 10m, or 0 for no limit")
	}
	for _, name := range p.Restart {
		// White space would end the kernel's parameter.
		if err := new(restart.List).Add(name); err != nil || strings.ContainsAny(name, "# \t\r\n") {
			return fmt.Errorf("--restart %q is not workload, workload:notify or the full name of a service", name)
		}
	}
	if slices.ContainsFunc(p.WarmUps, func(command string) bool { return strings.TrimSpace(command) == "" }) {
		return errors.New("--warm-up takes a command, and one is empty")
	}
	for _, pattern := range p.Files {
		if !scan.IsPattern(pattern) {
			return fmt.Errorf("--file %q is not an absolute path or pattern", pattern)
		}
	}
	return nil
}

// Bound returns a context that ends once Timeout has passed, and grace after it.
func (p *Plan) Bound(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	if p.Timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, p.Timeout-p.Spent+grace, fmt.Errorf("the audit did not end within its --timeout of %v", p.Timeout))
}

func (p *Plan) allows(name string) bool { return auditreport.Allows(p.Allowed, name) }
