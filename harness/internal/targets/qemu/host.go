package qemu

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/child"
	"github.com/clonecheck/clonecheck/harness/internal/rundelay"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
)

// hasVMClock asks the program, since the device came with 10.0 and a build may leave it out.
func hasVMClock(ctx context.Context, program string) (bool, error) {
	devices, err := external.Query(ctx, program, "-device", "help")
	return strings.Contains(devices, `name "vmclock"`), err
}

func capabilities(ctx context.Context, program string) ([]adapter.Capability, error) {
	if onARM64 {
		return nil, nil
	}
	if has, err := hasVMClock(ctx, program); !has {
		return nil, err
	}
	return []adapter.Capability{adapter.VMClock}, nil
}

func hostArgs(ctx context.Context, program, backend string) ([]string, error) {
	if onARM64 {
		return virtCPU(backend), nil
	}
	model, err := hostModel(ctx, program, backend)
	if err != nil {
		return nil, fmt.Errorf("asking %s for this host's CPU model: %w", program, err)
	}
	has, err := hasVMClock(ctx, program)
	if err != nil {
		return nil, err
	}
	if has {
		return []string{"-cpu", model, "-device", "vmclock"}, nil
	}
	return []string{"-cpu", model}, nil
}

// hostModel returns a -cpu with all that this host can migrate, as libvirt's host-model does. Unlike "max", it means the same on every
// host, and one that lacks a part of it refuses to start. See https://www.qemu.org/docs/master/system/qemu-cpu-models.html.
func hostModel(ctx context.Context, program, backend string) (string, error) {
	stderr := &child.Tail{}
	process, err := child.Options{}.Start([]string{program, "-machine", "none", "-accel", backend, "-nodefaults", "-no-user-config", "-display", "none", "-qmp", "stdio"}, stderr)
	if err != nil {
		return "", err
	}
	defer process.Close()
	defer process.Kill()
	ctx, cancel := rundelay.Host.WithTimeout(ctx, external.QueryTimeout, nil)
	defer cancel()
	var expanded struct {
		Model struct {
			Name  string
			Props map[string]any
		}
	}
	monitor := newMonitor(process)
	if err = monitor.execute(ctx, "qmp_capabilities", nil, nil); err == nil {
		err = monitor.execute(ctx, "query-cpu-model-expansion", external.Object{"type": "static", "model": external.Object{"name": "max"}}, &expanded)
	}
	if err != nil {
		return "", fmt.Errorf("%w%s", err, stderr.Quote())
	}
	return cpuOption(expanded.Model.Name, expanded.Model.Props), nil
}

// cpuOption leaves out the features that are off, since the model of a static expansion has none by itself.
func cpuOption(model string, properties map[string]any) string {
	parts := []string{model, "enforce=on"}
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		switch value := properties[name].(type) {
		case bool:
			// No CPU ever had PCOMMIT, and QEMU 10 no longer knows the name, so it would refuse an older build's snapshot.
			if value && name != "pcommit" {
				parts = append(parts, name+"=on")
			}
		case float64:
			parts = append(parts, fmt.Sprintf("%s=%.0f", name, value))
		case string:
			// -cpu has no way to quote a comma, which a model's name may have.
			parts = append(parts, name+"="+strings.ReplaceAll(value, ",", " "))
		}
	}
	return strings.Join(parts, ",")
}
