package vmm_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent"
	"github.com/clonecheck/clonecheck/harness/lab/labtest"
	"github.com/clonecheck/clonecheck/initramfs"
	"github.com/clonecheck/clonecheck/initramfs/early"
	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm"
)

// TestMain makes the test binary its guest's init and workload too.
func TestMain(m *testing.M) {
	switch {
	case early.Role() == "init-system":
		fmt.Println("the init system ended:", actAsInitSystem())
		early.PowerOff()
	case early.Role() == "plain-init":
		fmt.Println("init ended:", actAsPlainInit())
		early.PowerOff()
	case len(os.Args) == 2 && os.Args[1] == "agent":
		fmt.Fprintln(os.Stderr, "the agent ended:", guestagent.Run(guestagent.Options{}))
	case early.Role() == "guest":
		err := early.Setup()
		if err == nil {
			err = guestagent.Run(guestagent.Options{Workload: []string{"/init", "workload"}})
		}
		fmt.Println("the agent ended:", err)
		early.PowerOff()
	case len(os.Args) == 2 && os.Args[1] == "workload":
		answerConsole()
	default:
		labtest.MainOnHost(m)
	}
}

// answerConsole answers each line with what it sees, until it reads "exit".
func answerConsole() {
	runtime.GOMAXPROCS(1)
	birthmark := rand.Text()
	if manager, err := net.Dial("unixgram", os.Getenv("NOTIFY_SOCKET")); err == nil {
		// An agent that did not wait would have reported the clone ready by now.
		time.Sleep(time.Second)
		fmt.Println("<ready>")
		_ = unix.IoctlSetInt(unix.Stdout, unix.TCSBRK, 1)
		fmt.Fprint(manager, "STATUS=up\nREADY=1")
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan() && lines.Text() != "exit"; {
		name, _ := os.Hostname()
		online, _ := os.ReadFile("/sys/devices/system/cpu/online")
		fmt.Printf("<%s %s %s %s>\n", lines.Text(), birthmark, name, bytes.TrimSpace(online))
	}
}

type console struct {
	mu   sync.Mutex
	text []byte
}

func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.text = append(c.text, p...)
	return len(p), nil
}

func (c *console) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return string(c.text)
}

// ask returns the workload's birthmark, host name and online VPs.
func (c *console) ask(t *testing.T, m *vmm.Machine) []string {
	question := rand.Text()[:6]
	require.NoError(t, m.Type(t.Context(), []byte(question+"\n")))
	answer := regexp.MustCompile("<" + question + ` (\S+) (\S+) (\S+)>`)
	require.Eventually(t, func() bool { return answer.MatchString(c.String()) }, 2*time.Minute, 20*time.Millisecond, "%s", c)
	return answer.FindStringSubmatch(c.String())[1:]
}

func packSelf(t *testing.T) string {
	image, archive := initramfs.New(), filepath.Join(t.TempDir(), "cpio")
	require.NoError(t, errors.Join(image.AddProgram("/init", "/proc/self/exe"), image.AddModules(labtest.GuestModules(t))))
	_, err := image.WriteFile(t.Context(), archive)
	require.NoError(t, err)
	return archive
}

func TestLinuxIsBootedCapturedAndCloned(t *testing.T) {
	labtest.Run(t, func(t *testing.T) {
		hypervisor, err := kvm.Open()
		require.NoError(t, err)
		defer hypervisor.Close()
		archive := packSelf(t)

		kernel := labtest.Kernel(t)
		for form, path := range map[string]string{"vmlinux": kernel.ELF, "bzImage": kernel.BzImage} {
			t.Run(form, func(t *testing.T) {
				if path == "" {
					t.Skip("CLONECHECK_KERNEL names a vmlinux with no bzImage beside it")
				}
				ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
				defer cancel()
				var sourceConsole, cloneConsole console
				source, err := vmm.Boot(ctx, hypervisor, vmm.BootConfig{
					Options: vmm.Options{Console: &sourceConsole}, Kernel: path, Initramfs: archive, MemoryMiB: 256, VPs: 2,
					Cmdline: "quiet panic=-1 maxcpus=1 mitigations=off cryptomgr.notests no_timer_check clonecheck.role=guest clonecheck.agent",
				})
				require.NoError(t, err)
				defer source.Close()
				require.NoError(t, source.AwaitAgent(ctx), "%s", &sourceConsole)
				before := sourceConsole.ask(t, source)
				saved := filepath.Join(t.TempDir(), "snapshot")
				require.NoError(t, source.Snapshot(ctx, saved, vmm.SnapshotOptions{}))

				clone, repair, err := vmm.Restore(ctx, hypervisor, saved, vmm.RestoreConfig{Options: vmm.Options{Console: &cloneConsole}, VPs: new(2)})
				require.NoError(t, err, "%s", &cloneConsole)
				defer clone.Close()
				assert.Equal(t, []string{before[0], repair.Identity.Hostname, "0-1"}, cloneConsole.ask(t, clone))
				assert.NotEqual(t, before[1], repair.Identity.Hostname)
				assert.Equal(t, before, sourceConsole.ask(t, source))

				require.NoError(t, clone.Type(t.Context(), []byte("exit\n")))
				select {
				case <-clone.Done():
				case <-ctx.Done():
				}
				require.ErrorIs(t, clone.Err(), vmm.ErrPoweredOff)
				var ending *vmm.Error
				require.ErrorAs(t, clone.Err(), &ending)
				assert.Equal(t, vmm.CauseGuest, ending.Cause)
			})
		}
	})
}
