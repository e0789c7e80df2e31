// Package external adapts a VMM that runs one process for each VM and has no repair handshake. It owns the
// processes and their files, and plays the host's side of the handshake, as that VMM's users must.
package external

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/child"
	"github.com/clonecheck/clonecheck/harness/internal/rundelay"
)

// ControlSocket is where a VMM is told to listen for commands, relative to its VM's directory.
const ControlSocket = "control.sock"

// SerialConsole is the kernel command line for a console on COM1. The early console shows a panic that comes before the driver.
const SerialConsole = "console=ttyS0 earlycon=uart8250,io,0x3f8"

// PL011Console is SerialConsole for the UART of an arm64 machine.
const PL011Console = "console=ttyAMA0 earlycon"

// ScratchDir is a folder in the VM's directory that goes when the VM does.
const ScratchDir = "scratch"

// VMM is what differs from one VMM to the next.
type VMM struct {
	// Description has what the VMM does by itself. The version, the backend and the harness's share are filled in.
	Description adapter.Description
	// OnHost, if set, fits the description to the host that runs the VMM, which may be a lab.
	OnHost func(*adapter.Description) error
	// Offers, if set, returns the capabilities that only some builds of the program have.
	Offers func(ctx context.Context, program string) ([]adapter.Capability, error)
	// HostArgs, if set, returns arguments that suit the program and its host, which come before Args. They are chosen at
	// a boot, and the guest's clones keep them on any host.
	HostArgs func(ctx context.Context, program, backend string) ([]string, error)
	// Banner comes before the version in the output of VersionCommand, which is --version if empty.
	VersionCommand, Banner string
	// Oldest is the first major and minor version that works, and Upgrade says how to get it.
	Oldest  [2]int
	Upgrade string
	// TakesRequest says whether the user's settings may name a request. Nil allows none.
	TakesRequest func(name string) bool
	// Limits refuse the settings with which a sound VMM would fail. The first that matches decides.
	Limits []Limit
	// Modes are its configurations besides the default, and Mode is the one that In has chosen.
	Modes []Mode
	Mode  Mode
	// PageServer is the command of the page server for a user who names none.
	PageServer []string
	// Profiles lists the CPU profiles that it can be configured for.
	Profiles []string
	// RulesOut, if set, returns the Description.RuledOut of the user's settings.
	RulesOut func(Settings) map[adapter.Capability]string
	// UserDevices is a pattern, as a Limit has, for the settings that add a device which no case drives. It matches the device's name.
	UserDevices string
	// Prompted says that it is driven by typing at a terminal. Its console must then go to descriptor 3.
	Prompted bool
	// Streams says that the adapter writes its snapshots' files: the VMM only sends a stream, or its own files are merged or moved.
	Streams bool
	// DialsSerial says that it cannot listen for a serial port's clients. It must then connect to each SerialLine.
	DialsSerial bool
	// Disks is nil if it takes no disk.
	Disks *Disks
	// NeedsTap says that its NIC cannot use a socket. It then runs in a network namespace that has the tap of TapName.
	NeedsTap bool
	// TapLauncher is the command that calls tap.Launch. Whoever calls Serve sets it.
	TapLauncher []string
	// WrapTarget, if set, stands between the harness and the adapter.
	WrapTarget func(adapter.Target) adapter.Target
	// Env adds to its environment.
	Env []string
	// Stage, if set, puts what a clone needs at its start into the VM's ScratchDir, whose path it is given.
	Stage func(scratch string, r adapter.RestoreRequest) error
	// Args are the process's arguments, for a clone too. It runs in the VM's directory, with the console on
	// its standard output.
	Args func(Launch) []string
	// Wrap, if set, returns the command to run in place of the VMM's, and the names that it will leave in the VM's directory.
	Wrap func(dir string, command []string) (wrapped, leftovers []string, err error)
	// Attach takes control of a process whose ControlSocket may not be there yet.
	Attach func(context.Context, *Process, Settings) (Driver, error)
}

// Launch is what a process is started for.
type Launch struct {
	Backend string
	// Boot is the request of a new guest. For a clone it is the one that booted its first ancestor.
	Boot adapter.BootRequest
	// Restore is nil for a new guest.
	Restore *adapter.RestoreRequest
}

// Device returns the VM's own device of a kind, if it has one. A clone's is not the one in Boot.
func (l Launch) Device(kind string) (adapter.Device, bool) {
	if l.Restore != nil {
		return l.Restore.Machine.Device(kind)
	}
	return l.Boot.Machine.Device(kind)
}

// Driver controls the VM of one process. It gets one call at a time, and each must end with its context. A request's
// Machine has only parts that VMM.Description claims.
type Driver interface {
	// Boot starts the VPs of a new guest.
	Boot(ctx context.Context, request adapter.BootRequest) error
	// Load restores a snapshot and leaves it paused. The request's ClockPolicy is never empty. It returns the new
	// generation ID, or zero if the VMM does not tell.
	Load(ctx context.Context, request adapter.RestoreRequest) (protocol.Generation, error)
	Pause(ctx context.Context) error
	Resume(ctx context.Context) error
	// Save writes a paused VM into the request's Path, which exists.
	Save(ctx context.Context, request adapter.SnapshotRequest) error
	Close()
}

// QueryTimeout is shorter than the harness's timeout for describe, so that this error is the one shown.
const QueryTimeout = 10 * time.Second

// Query runs a program that should print a few lines and exit, and returns them.
func Query(ctx context.Context, command ...string) (string, error) {
	name := strings.Join(command, " ")
	stderr := &child.Tail{}
	process, err := child.Options{}.Start(command, stderr)
	if err != nil {
		return "", err
	}
	defer process.Close()
	defer process.Kill()
	ctx, cancel := rundelay.Host.WithTimeout(ctx, QueryTimeout, nil)
	defer cancel()
	defer context.AfterFunc(ctx, func() { process.Close() })()
	text, _ := io.ReadAll(io.LimitReader(process, maxAnswerBytes))
	if len(text) == maxAnswerBytes {
		return "", fmt.Errorf("`%s` floods its output", name)
	}
	if ctx.Err() != nil {
		return "", fmt.Errorf("`%s` did not end within %v", name, QueryTimeout)
	}
	if len(text) == 0 {
		process.Stop()
		return "", fmt.Errorf("`%s` printed nothing (%s)%s", name, process.Ending(), stderr.Quote())
	}
	return string(text), nil
}

// version asks the program, and says why it is too old if it is.
func (v VMM) version(ctx context.Context, program, flag string) (version, tooOld string, err error) {
	command := cmp.Or(v.VersionCommand, "--version")
	text, err := Query(ctx, program, command)
	if err != nil {
		return "", "", err
	}
	found := regexp.MustCompile(regexp.QuoteMeta(v.Banner) + ` v?((\d{1,6})\.(\d{1,6})[\w.+-]{0,40})`).FindStringSubmatch(text)
	if found == nil {
		return "", "", fmt.Errorf("%s is not %s: %s printed %.80q; check %s", program, v.Description.Name, command, text, flag)
	}
	major, _ := strconv.Atoi(found[2])
	minor, _ := strconv.Atoi(found[3])
	if slices.Compare([]int{major, minor}, v.Oldest[:]) < 0 {
		tooOld = fmt.Sprintf("%s is version %s, and clonecheck needs %d.%d or later; %s", program, found[1], v.Oldest[0], v.Oldest[1], v.Upgrade)
	}
	return found[1], tooOld, nil
}
