package vmm_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/lab/labtest"
	"github.com/clonecheck/clonecheck/initramfs/early"
	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm"
)

// actAsPlainInit is an init that shares the root cgroup with the agent. It answers each line with the guest's state.
func actAsPlainInit() error {
	const hierarchy = "/sys/fs/cgroup"
	err := errors.Join(early.Setup(), unix.Mount("cgroup2", hierarchy, "cgroup2", 0, "nsdelegate"),
		os.Mkdir(hierarchy+"/paused", 0o755), os.WriteFile(hierarchy+"/paused/cgroup.freeze", []byte("1"), 0))
	if err != nil {
		return err
	}
	agent := exec.Command("/init", "agent")
	agent.Stderr = os.Stderr
	if err := agent.Start(); err != nil {
		return err
	}
	read := func(path string) string {
		text, _ := os.ReadFile(path)
		return strings.TrimSpace(string(text))
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		name, _ := os.Hostname()
		fmt.Printf("<%s %s own=%s,paused=%s,nsdelegate=%t %x>\n", lines.Text(), name, read("/proc/self/cgroup"),
			read(hierarchy+"/paused/cgroup.freeze"), strings.Contains(read("/proc/mounts"), "nsdelegate"), read("/dev/sysgenid"))
	}
	return errors.New("the console ended")
}

// bootAgent returns a guest whose agent answers.
func bootAgent(t *testing.T, screen *console, cmdline string) (context.Context, backend.Backend, *vmm.Machine) {
	hypervisor, err := kvm.Open()
	require.NoError(t, err)
	t.Cleanup(func() { hypervisor.Close() })
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	t.Cleanup(cancel)
	source, err := vmm.Boot(ctx, hypervisor, vmm.BootConfig{
		Options: vmm.Options{Console: screen}, Kernel: labtest.Kernel(t).ELF, Initramfs: packSelf(t), MemoryMiB: 256, VPs: 1,
		Cmdline: "quiet panic=-1 mitigations=off cryptomgr.notests no_timer_check clonecheck.agent " + cmdline,
	})
	require.NoError(t, err)
	t.Cleanup(func() { source.Close() })
	require.NoError(t, source.AwaitAgent(ctx), "%s", screen)
	return ctx, hypervisor, source
}

func TestAnAgentWithNoWorkloadHoldsEveryOtherProcess(t *testing.T) {
	labtest.Run(t, func(t *testing.T) {
		var sourceScreen, cloneScreen console
		ctx, hypervisor, source := bootAgent(t, &sourceScreen, "clonecheck.role=plain-init")
		const untouched = "own=0::/,paused=1,nsdelegate=true"
		before := sourceScreen.ask(t, source)
		assert.Equal(t, []string{untouched, "00000000"}, before[1:])

		// This question waits in the guest's terminal at the boundary.
		require.NoError(t, errors.Join(source.Prepare(ctx), source.Type(ctx, []byte("early\n"))))
		require.Eventually(t, func() bool { return strings.Contains(sourceScreen.String(), "early") }, 2*time.Minute, 20*time.Millisecond)
		saved := filepath.Join(t.TempDir(), "snapshot")
		require.NoError(t, source.Snapshot(ctx, saved, vmm.SnapshotOptions{}))
		assert.Equal(t, before, sourceScreen.ask(t, source))

		clone, repair, err := vmm.Restore(ctx, hypervisor, saved, vmm.RestoreConfig{Options: vmm.Options{Console: &cloneScreen}})
		require.NoError(t, err, "%s", &cloneScreen)
		defer clone.Close()
		assert.Equal(t, []string{repair.Identity.Hostname, untouched, "01000000"}, cloneScreen.ask(t, clone))
		assert.Regexp(t, "<early "+regexp.QuoteMeta(repair.Identity.Hostname), cloneScreen.String(), "PID 1 answered before the repair")
	})
}

func TestARestartedWorkloadIsReadyWithItsClone(t *testing.T) {
	labtest.Run(t, func(t *testing.T) {
		var sourceScreen, cloneScreen console
		ctx, hypervisor, source := bootAgent(t, &sourceScreen, "clonecheck.role=guest clonecheck.restart=workload:notify")
		before := sourceScreen.ask(t, source)
		saved := filepath.Join(t.TempDir(), "snapshot")
		require.NoError(t, source.Snapshot(ctx, saved, vmm.SnapshotOptions{}))

		clone, _, err := vmm.Restore(ctx, hypervisor, saved, vmm.RestoreConfig{Options: vmm.Options{Console: &cloneScreen}})
		require.NoError(t, err, "%s", &cloneScreen)
		defer clone.Close()
		assert.Contains(t, cloneScreen.String(), "<ready>")
		assert.NotEqual(t, before[0], cloneScreen.ask(t, clone)[0], "the clone has its source's process")
		assert.Equal(t, before, sourceScreen.ask(t, source))
	})
}
