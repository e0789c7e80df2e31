package adapter

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// ModalTarget is a Target whose description depends on the mode.
type ModalTarget interface {
	Target
	// DescribeMode describes the target in one of its Description.Modes.
	DescribeMode(ctx context.Context, mode string) (Description, error)
}

// describeRequest asks for the description in a mode.
type describeRequest struct {
	Machine Machine `json:"machine"`
}

func describer(target Target) func(context.Context, describeRequest) (Description, error) {
	return func(ctx context.Context, r describeRequest) (Description, error) {
		if modal, ok := target.(ModalTarget); ok && r.Machine.Mode != "" {
			return modal.DescribeMode(ctx, r.Machine.Mode)
		}
		return target.Describe(ctx)
	}
}

// DescribeMode implements ModalTarget. The empty mode is the default.
func (c *Client) DescribeMode(ctx context.Context, mode string) (Description, error) {
	d, err := c.Describe(ctx)
	if err != nil || mode == "" || d.Unavailable != "" {
		return d, err
	}
	if !slices.Contains(d.Modes, mode) {
		return d, UnknownMode(d.Name, mode, d.Modes)
	}
	if d, err = c.describe(ctx, describeRequest{Machine{Mode: mode}}); err == nil && d.Unavailable == "" && !slices.Contains(d.Modes, mode) {
		err = fmt.Errorf("the adapter's description in the mode %q does not list that mode", mode)
	}
	return d, err
}

// UnknownMode is the error for a --mode that is not among a target's.
func UnknownMode(target, mode string, known []string) error {
	if len(known) == 0 {
		return fmt.Errorf("unknown --mode %q: %s has no modes", mode, target)
	}
	return fmt.Errorf("unknown --mode %q: %s has %s", mode, target, strings.Join(known, ", "))
}
