package systemd

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// systemctl returns the command's standard output, also if it fails.
func systemctl(ctx context.Context, arguments ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "systemctl", arguments...)
	// While PID 1 executes itself again, systemctl would turn to D-Bus and wait there. The deadline is the host's.
	cmd.Env = append(os.Environ(), "DBUS_SYSTEM_BUS_ADDRESS=unix:path=/dev/null", "SYSTEMD_BUS_TIMEOUT=1d")
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	output, err := cmd.Output()
	if err == nil {
		return string(output), nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return string(output), fmt.Errorf("systemctl %s: %w: %s", arguments[0], err, strings.Join(strings.Fields(complaints.String()), " "))
}

// unit maps the names of properties to their values.
type unit map[string]string

// show returns the properties, and Id, of each unit that the names and patterns stand for.
func show(ctx context.Context, names []string, properties ...string) ([]unit, error) {
	output, err := systemctl(ctx, slices.Concat([]string{"show", "--all", "--property=Id," + strings.Join(properties, ","), "--"}, names)...)
	return parseUnits(output), err
}

func parseUnits(output string) (units []unit) {
	for block := range strings.SplitSeq(output, "\n\n") {
		u := unit{}
		for line := range strings.SplitSeq(block, "\n") {
			name, value, _ := strings.Cut(line, "=")
			u[name] = value
		}
		if u["Id"] != "" {
			units = append(units, u)
		}
	}
	return units
}

// serviceOf names the system service that owns a cgroup, or returns "". Top is the cgroup that holds init.scope.
func serviceOf(cgroup, top string) string {
	below, inside := strings.CutPrefix(cgroup, strings.TrimSuffix(top, "/")+"/")
	if !inside {
		return ""
	}
	for name := range strings.SplitSeq(below, "/") {
		if strings.HasSuffix(name, ".service") {
			// systemd puts this before a name that could be taken for a file of the kernel's.
			return strings.TrimPrefix(name, "_")
		}
		if !strings.HasSuffix(name, ".slice") {
			break
		}
	}
	return ""
}
