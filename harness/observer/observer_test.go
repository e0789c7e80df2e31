package observer

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/internal/exit"
)

// These tests need no KVM: the filter goes by a request's number, so their VMM makes its calls on /dev/null. The
// self-test's mutants from outside prove the observer on a real one.

const (
	fakeRole            = "fake-vmm"
	setRegs, setFPU     = 0x4090ae82, 0x41a0ae8d
	setXSAVE, getClock  = 0x5000aea5, 0x8030ae7c
	notKVMs, nobodysUID = 0x5401, 65534
)

func TestMain(m *testing.M) {
	switch {
	case len(os.Args) > 1 && os.Args[1] == Role:
		forbidGetfd()
		if err := Serve(os.Args[2:]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(int(exit.Of(err)))
		}
	case len(os.Args) > 1 && os.Args[1] == fakeRole:
		fakeVMM()
	default:
		m.Run()
	}
}

// fakeVMM makes the ioctl that each line names, in a child if the line says so, and prints its error.
func fakeVMM() {
	null, _ := unix.Open(os.DevNull, unix.O_RDWR, 0)
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var request uint
		if rest, inChild := strings.CutPrefix(lines.Text(), "child "); inChild {
			child := exec.Command(os.Args[0], fakeRole)
			child.Stdin, child.Stdout = strings.NewReader(rest), os.Stdout
			_ = child.Run()
		} else if path, saves := strings.CutPrefix(rest, "save "); saves {
			fmt.Println(save(path))
		} else if _, err := fmt.Sscan(rest, &request); err == nil {
			fmt.Println(unix.IoctlSetInt(null, request, 0))
		} else {
			os.Exit(7)
		}
	}
}

type bench struct {
	*Client
	t      *testing.T
	cmd    *exec.Cmd
	input  *os.File
	output *bufio.Scanner
	stderr strings.Builder
}

// observe starts a command, or else the fake VMM, under an observer, which is never root.
func observe(t *testing.T, host Host, command ...string) *bench {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	require.NoError(t, err)
	theirs := os.NewFile(uintptr(pair[1]), "control")
	defer theirs.Close()
	theirInput, input, err := os.Pipe()
	require.NoError(t, err)
	defer theirInput.Close()
	// Another user may run the program by this name, wherever it is.
	const self = "/proc/self/exe"
	b := &bench{Client: NewClient(os.NewFile(uintptr(pair[0]), "control")), t: t, input: input}
	if command == nil {
		command = []string{self, fakeRole}
	}
	b.cmd = exec.Command(self, Args(host, command)...)
	b.cmd.Stdin, b.cmd.Stderr, b.cmd.ExtraFiles = theirInput, &b.stderr, []*os.File{theirs}
	if os.Getuid() == 0 {
		b.cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobodysUID, Gid: nobodysUID}}
	}
	output, err := b.cmd.StdoutPipe()
	require.NoError(t, err)
	b.output = bufio.NewScanner(output)
	require.NoError(t, b.cmd.Start())
	t.Cleanup(func() { _ = b.stop() })
	return b
}

func (b *bench) stop() error {
	b.input.Close()
	b.Close()
	return b.cmd.Wait()
}

func (b *bench) call(words ...any) string {
	fmt.Fprintln(b.input, words...)
	require.True(b.t, b.output.Scan(), "the VMM gave no answer")
	return b.output.Text()
}

func (b *bench) record() Record {
	record, err := b.Record(b.t.Context())
	require.NoError(b.t, err)
	return record
}

func (b *bench) names() (names []string) {
	for _, call := range b.record().Calls {
		names = append(names, fmt.Sprint(call.Name, " ", call.Nth))
	}
	return names
}

var unharmed, failed = unix.ENOTTY.Error(), ErrInjected.Error()

func TestTheWholeTreesKVMCallsAreSeenAndNoOthers(t *testing.T) {
	for host, want := range map[*Host][]string{
		{}:             {"KVM_SET_REGS 1", "KVM_SET_REGS 2"},
		{Clocks: true}: {"KVM_SET_REGS 1", "KVM_GET_CLOCK 1", "KVM_SET_REGS 2"},
	} {
		b := observe(t, *host)
		for _, line := range [][]any{{setRegs}, {notKVMs}, {getClock}, {"child", setRegs}} {
			assert.Equal(t, unharmed, b.call(line...))
		}
		assert.Equal(t, want, b.names())
		require.NoError(t, b.Watch(t.Context(), Faults{}))
		assert.Empty(t, b.names())
		require.NoError(t, b.stop(), b.stderr.String())
	}
}

func TestOnlyTheNamedCallFails(t *testing.T) {
	b := observe(t, Host{})
	second := &Call{Request: requests[setRegs], VP: NoVP, Nth: 2}
	for keepFailing, later := range map[bool]string{false: unharmed, true: failed} {
		require.NoError(t, b.Watch(t.Context(), Faults{Fail: second, KeepFailing: keepFailing}))
		assert.Equal(t, []string{unharmed, unharmed}, []string{b.call(setFPU), b.call(setRegs)})
		assert.False(t, b.record().Failed)
		assert.Equal(t, []string{failed, later, unharmed}, []string{b.call("child", setRegs), b.call(setRegs), b.call(notKVMs)})
		assert.True(t, b.record().Failed)
		assert.False(t, b.record().Repeated, "a repeat that fails too makes nothing good")
	}
}

func TestACallThatDoesTheSameWorkRepeatsAFailedOne(t *testing.T) {
	k := &interposer{}
	k.begin(Faults{Fail: &Call{Request: requests[setXSAVE], VP: NoVP, Nth: 1}})
	succeed := func(number uint32) bool {
		if v := k.decide(ioctl{thread(os.Getpid()), 0, requests[number], 0, false}); v.after != nil {
			v.after(0)
		}
		record, err := k.seen()
		require.NoError(t, err)
		return record.Repeated
	}
	assert.Equal(t, []bool{false, false, true}, []bool{succeed(setXSAVE), succeed(setRegs), succeed(setFPU)})
}

func TestTheRecordOutlivesTheAdapter(t *testing.T) {
	b := observe(t, Host{})
	b.call(setRegs)
	fmt.Fprintln(b.input, "exit")
	assert.False(t, b.output.Scan(), "the adapter's output stays open")
	require.Eventually(t, func() bool { return b.record().AdapterEnded }, time.Minute, time.Millisecond)
	assert.Equal(t, []string{"KVM_SET_REGS 1"}, b.names())
	require.Error(t, b.stop())
	assert.Contains(t, b.stderr.String(), "exit status 7")
}

func TestRequestsMatchTheKernelsHeader(t *testing.T) {
	source := "#include <sys/ioctl.h>\n#include <linux/kvm.h>\n"
	for number, request := range requests {
		source += fmt.Sprintf("_Static_assert((unsigned)%s == %#x, %[1]q);\n", request.Name, number)
	}
	path := filepath.Join(t.TempDir(), "requests.c")
	require.NoError(t, os.WriteFile(path, []byte(source), 0o600))
	said, err := exec.CommandContext(t.Context(), "gcc", "-fsyntax-only", path).CombinedOutput()
	require.NoError(t, err, "%s", said)
}
