package vmm_test

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/guestagent"
	"github.com/clonecheck/clonecheck/harness/lab/labtest"
	"github.com/clonecheck/clonecheck/initramfs/early"
	"github.com/clonecheck/clonecheck/vmm"
)

// actAsInitSystem is a guest's init that runs the agent with no command, and obeys lines on the console.
func actAsInitSystem() error {
	if err := early.Setup(); err != nil {
		return err
	}
	go func() { fmt.Println("the agent ended:", guestagent.Run(guestagent.Options{})) }()
	const service = "/run/clonecheck/cgroup/app.service"
	join := func(pid int) error { return os.WriteFile(service+"/cgroup.procs", []byte(strconv.Itoa(pid)), 0) }
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var err error
		switch lines.Text() {
		case "create":
			err = os.Mkdir(service, 0o755)
		case "start":
			workload := exec.Command("/init", "workload")
			if _, err = workload.StdinPipe(); err == nil {
				err = workload.Start()
			}
			if err == nil {
				err = join(workload.Process.Pid)
			}
		case "join":
			err = join(os.Getpid())
		}
		fmt.Printf("<%s %v>\n", lines.Text(), err)
	}
	return errors.New("the console ended")
}

func TestAPrepareThatWouldHoldNothingFails(t *testing.T) {
	labtest.Run(t, func(t *testing.T) {
		var screen console
		ctx, _, source := bootAgent(t, &screen, "clonecheck.role=init-system clonecheck.cgroup=app.service")
		order := func(word string) {
			require.NoError(t, source.Type(ctx, []byte(word+"\n")))
			require.Eventually(t, func() bool { return strings.Contains(screen.String(), "<"+word+" <nil>>") },
				2*time.Minute, 20*time.Millisecond, "%s", &screen)
		}
		refused := func(reason string) {
			saved := filepath.Join(t.TempDir(), "snapshot")
			require.ErrorContains(t, source.Snapshot(ctx, saved, vmm.SnapshotOptions{}), `cgroup "app.service" `+reason)
			assert.NoDirExists(t, saved)
			require.NoError(t, source.Err(), "the source runs on")
		}

		refused("does not exist")
		order("create")
		refused("holds no process")
		order("start")
		require.NoError(t, errors.Join(source.Prepare(ctx), source.Resume(ctx)))
		order("join")
		refused("holds the agent itself")
	})
}
