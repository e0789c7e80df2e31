package rig_test

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
)

const fakeArgument = "be-a-fake-adapter"

// secret is in the fake's results and errors, where a real VMM might have a seed.
const secret = "0pen-sesame"

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == fakeArgument {
		_ = adapter.Serve(&fakeTarget{faults: os.Args[2:], vms: map[string]*fakeVM{}}, adapter.Stdio())
		return
	}
	if err := harness.AdoptOrphans(); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// fakeTarget is a conforming VMM without a guest, but for the faults that its arguments name. It refuses
// every restore that has a VP target.
type fakeTarget struct {
	adapter.Target
	faults []string

	mu  sync.Mutex
	vms map[string]*fakeVM
	// leaked keeps the collector from closing what the fake has leaked.
	leaked []*os.File
}

// fakeVM plays the probe, on the serial transport.
type fakeVM struct {
	*fakeTarget
	listener       net.Listener
	clone, deaf    bool
	frozen, paused bool
	// busy is set by probe.StartTickers.
	busy bool
}

func (f *fakeTarget) has(fault string) bool { return slices.Contains(f.faults, fault) }

func (f *fakeTarget) Describe(context.Context) (adapter.Description, error) {
	return adapter.Description{
		Protocol: adapter.Protocol, Name: "fake", Transport: adapter.Serial, MaxVPs: 4, GenerationDevice: "none",
		ClockPolicies: []adapter.ClockPolicy{{Name: "frozen"}}, Capabilities: []adapter.Capability{adapter.Repair, adapter.CapturesClones},
		HarnessTeardown: f.has("harness-teardown"),
	}, nil
}

func (f *fakeTarget) start(name, dir string, clone bool) (err error) {
	vm := &fakeVM{fakeTarget: f, clone: clone, deaf: clone && f.has("deaf-clone"), frozen: clone && f.has("frozen-clone")}
	if vm.listener, err = net.Listen("unix", filepath.Join(dir, adapter.ProbeSerialSocket)); err != nil {
		return err
	}
	go vm.serve()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.vms[name] = vm
	return nil
}

func writeConsole(dir, text string) {
	_ = os.WriteFile(filepath.Join(dir, adapter.ConsoleFile), []byte(text), 0o600)
}

func (f *fakeTarget) Boot(_ context.Context, r adapter.BootRequest) error {
	if f.has("no-boot") {
		return &adapter.Error{Message: "it exited", Cause: adapter.CauseBackend}
	}
	if f.has("large-image") && r.MemoryMiB < 512 {
		writeConsole(r.Dir, "Initramfs unpacking failed: write error\n")
	}
	return f.start(r.VM, r.Dir, false)
}

func (f *fakeTarget) Restore(_ context.Context, r adapter.RestoreRequest) (result adapter.RestoreResult, err error) {
	refused := r.VPs != nil || f.has("no-restore")
	if !f.has("no-console") && (!refused || f.has("runs-then-refuses")) {
		writeConsole(r.Dir, probe.RunMark)
	}
	if f.has("hangs") {
		// The harness itself would give this cause, after a long wait.
		return result, cmp.Or[error](f.start(r.VM, r.Dir, true), &adapter.Error{Message: "a time-out", Cause: harness.CauseHang})
	}
	if f.has("drops-the-agent") {
		return result, &adapter.Error{Message: "the connection ended", Cause: adapter.CauseGuest}
	}
	if !refused {
		err := f.start(r.VM, r.Dir, true)
		source, _ := os.ReadFile(filepath.Join(r.Snapshot, "source"))
		_ = f.change(r.VM, func(vm *fakeVM) { vm.deaf = vm.deaf || f.has("deaf-clone-of-"+string(source)) })
		return result, err
	}
	if f.has("leaks-descriptor") {
		file, _ := os.Open(r.Dir)
		f.leaked = append(f.leaked, file)
	}
	if f.has("leaks-daemon") {
		// The shell exits at once, and leaves its child in another session.
		daemon := exec.Command("sh", "-c", `sleep 600 & echo $! >"$0"`, f.faults[len(f.faults)-1])
		daemon.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		_ = daemon.Run()
	}
	return result, &adapter.Error{Message: "no: " + secret, Cause: adapter.CauseVPTarget, Refused: true}
}

// change edits a VM, if there is one of that name.
func (f *fakeTarget) change(name string, edit func(*fakeVM)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if vm := f.vms[name]; vm != nil {
		edit(vm)
	}
	return nil
}

func (f *fakeTarget) Pause(_ context.Context, r adapter.Request) error {
	return f.change(r.VM, func(vm *fakeVM) { vm.deaf = f.has("deaf-after-pause") })
}

func (f *fakeTarget) Resume(context.Context, adapter.Request) error { return nil }

func (f *fakeTarget) Snapshot(_ context.Context, r adapter.SnapshotRequest) error {
	if r.Controls.FailCall == 0 && !f.has("no-snapshot") {
		source := "booted"
		_ = f.change(r.VM, func(vm *fakeVM) {
			if vm.busy && f.has("deaf-clone-of-busy") {
				source = "busy"
			} else if vm.clone {
				source = "clone"
			}
		})
		return cmp.Or(os.Mkdir(r.Path, 0o700), os.WriteFile(filepath.Join(r.Path, "source"), []byte(source), 0o600))
	}
	if f.has("partial-snapshot") {
		_ = os.Mkdir(r.Path+".partial", 0o700)
	}
	_ = f.change(r.VM, func(vm *fakeVM) { vm.frozen, vm.paused = f.has("left-frozen"), f.has("left-paused") })
	return &adapter.Error{Message: "no", Cause: adapter.CauseBackend}
}

func (f *fakeTarget) Status(_ context.Context, r adapter.Request) (adapter.Status, error) {
	status := adapter.Status{State: adapter.Running}
	err := f.change(r.VM, func(vm *fakeVM) {
		if vm.paused {
			status.State = adapter.Paused
		}
	})
	return status, err
}

func (f *fakeTarget) Destroy(_ context.Context, r adapter.Request) error {
	return f.change(r.VM, func(vm *fakeVM) { vm.listener.Close() })
}

func (vm *fakeVM) serve() {
	for {
		conn, err := vm.listener.Accept()
		if err != nil {
			return
		}
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			var request struct{ ID, Op string }
			_, payload, found := strings.Cut(lines.Text(), "{")
			if !found || json.Unmarshal([]byte("{"+payload), &request) != nil {
				continue
			}
			body, answers := vm.answer(request.Op)
			if !answers {
				break
			}
			reply, _ := json.Marshal(map[string]any{"id": request.ID, "body": body})
			fmt.Fprintf(conn, "\ncc1 %08x %s\n", crc32.ChecksumIEEE(reply), reply)
		}
		conn.Close()
	}
}

func (vm *fakeVM) answer(op string) (body any, answers bool) {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	switch op {
	case probe.Look.String():
		body = probe.View{Online: []int{0}}
	case probe.ReadSeed.String():
		body = []byte(secret)
	case probe.ReadClocks.String():
		body = map[string]int64{"Wall": time.Now().UnixNano()}
	case probe.RunWorkload.String():
		runs := probe.WorkloadRuns{Seen: []probe.Observation{{WallClock: time.Now(), Kernel: secret}}}
		if vm.has("late-wall-clock") {
			runs.Seen[0].WallClock = time.Unix(1e9, 0)
		}
		if vm.frozen {
			runs.Waiting = 1
		}
		body = runs
	case probe.ProxyTake.String():
		message := protocol.Message{Type: protocol.Repair}
		if vm.has("commits-first") {
			message.Type = protocol.Commit
		}
		if payload, _ := json.Marshal(message); !vm.has("no-handshake") {
			body = probe.Frame{FromHost: true, Payload: payload}
		}
	case probe.StartTickers.String():
		vm.busy = true
	case probe.Connections.String():
		body = 1
	case probe.DriverBound.String():
		// A booted guest hangs up at this question.
		return nil, vm.clone
	}
	return body, !vm.deaf
}
