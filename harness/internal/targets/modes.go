package targets

import (
	"context"
	"fmt"
	"net"
	"strings"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/child"
	"github.com/clonecheck/clonecheck/harness/internal/rundelay"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
	"github.com/clonecheck/clonecheck/harness/lab"
)

// Mode is a value of --mode. A third party's has no summary.
type Mode struct {
	Target  string `json:"target"`
	Name    string `json:"name"`
	Summary string `json:"summary,omitempty"`
}

// Modes lists the modes of a target, for which it asks a third party's adapter.
func Modes(ctx context.Context, name string) (modes []Mode, err error) {
	if p, ok := externalVMMs[name]; ok {
		for _, mode := range p.vmm.Modes {
			modes = append(modes, Mode{name, mode.Name, mode.Summary})
		}
		return modes, nil
	}
	if _, ok := inTree[name]; ok {
		return nil, nil
	}
	t, err := Choice{Name: name, Lab: lab.Never}.resolve(ctx)
	if err != nil {
		return nil, err
	}
	d, err := describe(ctx, t.Adapter)
	for _, mode := range d.Modes {
		modes = append(modes, Mode{Target: name, Name: mode})
	}
	return modes, err
}

func describe(ctx context.Context, command []string) (adapter.Description, error) {
	ctx, cancel := rundelay.Host.WithTimeout(ctx, external.QueryTimeout, nil)
	defer cancel()
	var client *adapter.Client
	var stderr child.Tail
	if socket, attach := strings.CutPrefix(command[0], "unix:"); attach {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
		if err != nil {
			return adapter.Description{}, fmt.Errorf("attaching to the adapter (start it first): %w", err)
		}
		client = adapter.NewClient(conn)
	} else {
		process, err := child.Options{}.Start(command, &stderr)
		if err != nil {
			return adapter.Description{}, fmt.Errorf("starting the adapter: %w", err)
		}
		defer process.Stop()
		client = adapter.NewClient(process)
	}
	defer client.Close()
	d, err := client.Describe(ctx)
	if err != nil {
		return d, fmt.Errorf("%w%s", err, stderr.Quote())
	}
	return d, nil
}
