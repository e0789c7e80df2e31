package e2e_test

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/internal/handshake"
	"github.com/clonecheck/clonecheck/initramfs"
)

// startQEMU runs the file "initrd" under TCG, with its agent behind the socket NAME.agent. It returns the monitor,
// which repeats a command until the answer has the wanted text.
func startQEMU(t *testing.T, name string, more ...string) (monitor func(command, wanted string)) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	qemu := exec.CommandContext(ctx, "qemu-system-x86_64", append([]string{
		"-M", "q35", "-accel", "tcg", "-cpu", "max", "-m", "192", "-nodefaults", "-display", "none", "-no-reboot", "-monitor", "stdio",
		"-kernel", cmp.Or(guestKernel.BzImage, guestKernel.ELF), "-initrd", "initrd",
		"-append", "console=ttyS0 quiet panic=-1 clonecheck.agent=serial:/dev/ttyS1",
		"-serial", "file:" + name + ".log", "-serial", "unix:" + name + ".agent,server=on,wait=off",
	}, more...)...)
	qemu.Stderr = os.Stderr
	input, err := qemu.StdinPipe()
	require.NoError(t, err)
	output, err := qemu.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, qemu.Start())
	t.Cleanup(func() {
		cancel()
		_ = qemu.Wait() // It was killed.
		console, _ := os.ReadFile(name + ".log")
		t.Logf("the console of %s:\n%s", name, console)
	})
	answers := bufio.NewReader(output)
	untilPrompt := func() (answer string) {
		for !strings.HasSuffix(answer, "(qemu) ") {
			part, err := answers.ReadString(' ')
			require.NoError(t, err)
			answer += part
		}
		return answer
	}
	untilPrompt()
	return func(command, wanted string) {
		for fmt.Fprintln(input, command); !strings.Contains(untilPrompt(), wanted); fmt.Fprintln(input, command) {
			time.Sleep(20 * time.Millisecond)
		}
	}
}

func dialAgent(t *testing.T, name string) net.Conn {
	conn, err := net.Dial("unix", name+".agent")
	require.NoError(t, err)
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

func TestAGuestThatCannotReadItsIDStillTellsACloneFromItsSource(t *testing.T) {
	dir := t.TempDir()
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", dir+"/init", "./testdata/blind")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	require.NoError(t, build.Run())
	t.Chdir(dir)
	image := initramfs.New()
	require.NoError(t, image.AddHostFile("/init", "init"))
	_, err := image.WriteFile(t.Context(), "initrd")
	require.NoError(t, err)
	const device = "vmgenid,guid=auto"
	step := func(code int, step, name string) string {
		return run(t, code, "guest", step, "--serial", name+".agent", "--prepared", "prepared.json")
	}

	source := startQEMU(t, "source", "-device", device)
	output := run(t, 0, "guest", "prepare", "--serial", "source.agent")
	write(t, "prepared.json", output)
	prepared, err := handshake.Parse(output)
	require.NoError(t, err)
	require.False(t, prepared.Guest.Can(protocol.StepGeneration))
	assert.Contains(t, step(1, "repair", "source"), `"state":"source"`)

	// The snapshot holds all of a resume but its last byte, so that the request races with the kernel's notification.
	var resume bytes.Buffer
	require.NoError(t, protocol.NewStream(&resume).Send(protocol.Message{Type: protocol.Resume, Transaction: prepared.Guest.Prepare}))
	line := dialAgent(t, "source")
	_, err = line.Write(resume.Next(resume.Len() - 1))
	require.NoError(t, err)
	// QEMU reads its socket only as fast as the guest drains the UART.
	for unread := 1; unread > 0; time.Sleep(20 * time.Millisecond) {
		raw, err := line.(*net.UnixConn).SyscallConn()
		require.NoError(t, err)
		require.NoError(t, raw.Control(func(fd uintptr) { unread, err = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) }))
		require.NoError(t, err)
	}
	source(`migrate "exec:cat >state"`, "")
	source("info status", "postmigrate")
	line.Close()
	source("cont", "")
	step(0, "resume", "source")

	clone := startQEMU(t, "clone", "-device", device, "-S", "-incoming", "exec:cat state")
	clone("info status", "paused\r")
	line = dialAgent(t, "clone")
	_, err = line.Write(resume.Bytes())
	require.NoError(t, err)
	clone("cont", "")
	reply, err := protocol.NewStream(line).Receive()
	require.NoError(t, err)
	require.Equal(t, []any{protocol.Refusal, protocol.StateClone}, []any{reply.Type, reply.State})
	line.Close()
	first, _, _ := strings.Cut(step(0, "repair", "clone"), `"times"`)
	assert.Contains(t, step(0, "repair", "clone"), first)

	startQEMU(t, "without")
	assert.Contains(t, run(t, 1, "guest", "prepare", "--serial", "without.agent"), "no generation ID device")
}
