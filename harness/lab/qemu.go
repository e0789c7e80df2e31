package lab

import (
	"bytes"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/internal/rundelay"
	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/initramfs"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
)

const qemuProgram = "qemu-system-x86_64"

// qemu is the emulator's process.
type qemu struct {
	process  *os.Process
	withheld rundelay.Meter
	channel  net.Conn // our end of the virtio-serial port
	console  tail
	exited   chan struct{}
	status   string // set before exited is closed
}

func startQEMU(config Config) (*qemu, error) {
	if _, err := exec.LookPath(qemuProgram); err != nil {
		return nil, errors.New(qemuProgram + " is not on PATH; install QEMU (Debian and Ubuntu: apt-get install qemu-system-x86; " +
			"Fedora: dnf install qemu-system-x86-core)")
	}
	image, err := bootImage(config.Kernel)
	if err != nil {
		return nil, err
	}
	// Packing fills the interval over which the TSC is measured.
	firstTSC := sampleTSC()
	initrd, err := pack(config)
	if err != nil {
		return nil, err
	}
	defer initrd.Close()

	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("create the channel: %w", err)
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "channel"), os.NewFile(uintptr(pair[1]), "channel")
	defer closeAll(ours, theirs)
	q := &qemu{exited: make(chan struct{})}
	if q.channel, err = net.FileConn(ours); err != nil {
		return nil, fmt.Errorf("create the channel: %w", err)
	}

	cmd := config.Emulator.command(qemuArgs(config, image, tscKHzSince(firstTSC)))
	cmd.ExtraFiles = []*os.File{theirs, initrd}
	cmd.Stdout = consoleWriter{&q.console, config.Console}
	cmd.Stderr = cmd.Stdout
	cmd.WaitDelay = 5 * time.Second
	// In its own group QEMU misses a terminal's Ctrl-C, so the caller can still collect its results.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	started := make(chan error)
	go q.supervise(cmd, started)
	if err := <-started; err != nil {
		_ = q.channel.Close()
		return nil, err
	}
	q.withheld = rundelay.Process(q.process.Pid)
	return q, nil
}

// supervise owns the thread that starts QEMU. Pdeathsig fires when that thread ends, not the
// process, so the thread is kept until QEMU has gone.
func (q *qemu) supervise(cmd *exec.Cmd, started chan<- error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	release, err := startOnOneCore(cmd)
	q.process = cmd.Process
	started <- err
	if err != nil {
		return
	}
	_ = cmd.Wait()
	release()
	q.status = cmd.ProcessState.String()
	close(q.exited)
}

func (q *qemu) kill() {
	_ = q.process.Kill()
	<-q.exited
	_ = q.channel.Close()
}

// consoleWriter never fails: a log on a full disk must not block the lab's console.
type consoleWriter struct {
	tail *tail
	log  io.Writer
}

func (w consoleWriter) Write(p []byte) (int, error) {
	if w.log != nil {
		_, _ = w.log.Write(p)
	}
	return w.tail.Write(p)
}

func qemuArgs(config Config, image string, tscKHz uint64) []string {
	cmdline := []string{
		"console=ttyS0", "quiet", "panic=-1", "clonecheck.role=" + role,
		// KVM keeps the kernel's first estimate of the TSC rate, which is often wrong under emulation.
		fmt.Sprintf("tsc_early_khz=%d", tscKHz),
		// The TSC is the host's own. The emulated timers that would judge it are late under load.
		"tsc=reliable", "no_timer_check",
		// These only cost time here.
		"mitigations=off", "init_on_alloc=0", "cryptomgr.notests", "nowatchdog", "audit=0",
		// Huge pages spare a booting guest most of its faults. Anywhere else they would touch unused memory.
		"transparent_hugepage=madvise",
		// A VMM may reserve a guest that is larger than the lab, of which little is used.
		"sysctl.vm.overcommit_memory=1",
		// The emulated CRC32 instruction is so slow that a Go program which imports zstd would take 25 ms more to start.
		"GODEBUG=cpu.sse42=off",
		config.Cmdline,
	}
	// Emulated, string copies go byte by byte, and a fifth level of paging slows every nested walk. The
	// caller's own features come later, and so win.
	cpu := slices.Insert(strings.Split(config.CPU, ","), 1, "erms=off", "fsrm=off", "la57=off")
	if cpu[0] == DefaultCPU {
		// QEMU's versions differ in these, and KVM derives features from them that a stored snapshot needs.
		cpu = slices.Insert(cpu, 1, "family=15", "model=107", "stepping=1")
	}
	return []string{
		"-machine", "q35,sata=off,smbus=off", "-accel", "tcg,thread=single", "-cpu", strings.Join(cpu, ","),
		// With more than one CPU, QEMU's SVM makes guests triple-fault.
		"-smp", "1",
		"-m", strconv.Itoa(config.MemoryMiB),
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio",
		"-chardev", "socket,id=channel,fd=3",
		"-device", "virtio-serial-pci,max_ports=2", "-device", "virtserialport,chardev=channel",
		"-kernel", image, "-initrd", "/proc/self/fd/4", "-append", strings.Join(cmdline, " "),
	}
}

// bootImage prefers the vmlinux, which QEMU can start only at a PVH entry point.
func bootImage(k *kernel.Kernel) (string, error) {
	file, err := elf.Open(k.ELF)
	if err != nil {
		return "", fmt.Errorf("read the kernel: %w", err)
	}
	defer file.Close()
	// The note's type, XEN_ELFNOTE_PHYS32_ENTRY, and its name.
	pvhNote := []byte("\x12\x00\x00\x00Xen\x00")
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_NOTE {
			if notes, err := io.ReadAll(segment.Open()); err == nil && bytes.Contains(notes, pvhNote) {
				return k.ELF, nil
			}
		}
	}
	if k.BzImage == "" {
		return "", fmt.Errorf("the kernel %s lacks CONFIG_PVH, which QEMU needs to boot a vmlinux; give --kernel its bzImage", k.Image)
	}
	return k.BzImage, nil
}

// pack returns the lab's initramfs as a file without a name, which no crash can leave behind.
func pack(config Config) (*os.File, error) {
	modules, err := config.Kernel.Modules(kernel.LabDrivers...)
	if err != nil {
		return nil, err
	}
	// Stream reports the first error of any Add.
	image := initramfs.New()
	_ = image.AddProgram(Self, "/proc/self/exe")
	host := platform.Platform{}.OnTCG()
	host.Lab, host.Defects = true, append(host.Defects, platform.SingleCPU)
	declared, _ := json.Marshal(host)
	_ = image.AddFile(markerFile, declared, 0o444)
	_ = image.AddModules(modules)
	for i, path := range slices.Concat(config.Programs, config.Files) {
		if path, err = filepath.Abs(path); err != nil {
			return nil, err
		}
		switch info, err := os.Stat(path); {
		case i < len(config.Programs):
			_ = image.AddProgram(path, path)
		case err == nil && info.IsDir():
			_ = image.AddTree(path, path)
		default:
			_ = image.AddHostFile(path, path)
		}
	}
	file, err := os.CreateTemp(config.ScratchDir, "clonecheck-lab-")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Remove(file.Name()), image.Stream(file)); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}
