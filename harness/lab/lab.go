// Package lab runs programs on an emulated host that has a real /dev/kvm: Linux with KVM, on
// an Emulator's software CPU. It proves behaviour; its timings say nothing about hardware.
//
// The lab's init is the calling program itself, so that program must call Main first. Tests that
// need /dev/kvm use package labtest, with a plain `go test` and no -exec wrapper.
package lab

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/internal/rundelay"
	"github.com/clonecheck/clonecheck/harness/lab/internal/emulator"
	"github.com/clonecheck/clonecheck/initramfs"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
)

// Self is the path of the calling program inside the lab.
const Self = "/init"

// ErrDied is wrapped by the error of every call that fails because the lab crashed or froze.
var ErrDied = errors.New("the lab died")

// Config describes a lab. Only Kernel is required.
type Config struct {
	Kernel *kernel.Kernel
	// Emulator is one that Fetch has returned. The default is the QEMU on PATH.
	Emulator Emulator
	// Foreign is set for an emulator whose architecture is not this host's.
	Foreign *initramfs.Foreign
	// CPU is a model in the emulator's own notation, such as QEMU's -cpu. The default is DefaultCPU.
	CPU string
	// Cmdline is added to the kernel's command line. Linux passes an unknown NAME=VALUE on to the environment.
	Cmdline string
	// MemoryMiB is the RAM for processes and files, 4096 by default. The host pays only for what is used.
	MemoryMiB int
	// ScratchDir holds the lab's initramfs while it is packed; the default is the temporary folder.
	ScratchDir string
	// Console receives the lab's kernel console and the emulator's own messages.
	Console io.Writer
	// Programs and Files appear in the lab at their absolute host paths. Programs bring their
	// libraries, and Files may be folders.
	Programs, Files []string
	// Disk, if set, is the absolute path of a raw image. That path leads to a read-only block device in the lab, so the image
	// takes none of its RAM. An emulator that attaches no disk gets a copy.
	Disk string
	// Beside, if set, is a lab whose core this one shares. Nice is the emulator's nice value. Both are only for QEMU.
	Beside *Lab
	Nice   int
	// ClockAhead is added to this host's wall clock.
	ClockAhead time.Duration
	// Checkpoint, if set, is a file that Lab.Save wrote of a lab with the same Digest. The lab goes on from there.
	Checkpoint *os.File
}

// Lab is a running lab. Its methods may be called concurrently.
type Lab struct {
	emulator string // its name
	process  emulator.Process
	delay    rundelay.Meter
	console  *tail
	channel  *watchedConn
	session  *yamux.Session

	stopOnce sync.Once
	cause    error         // why the lab ended; set before ended is closed
	ended    chan struct{} // closed once the emulator is gone
	watching sync.WaitGroup
}

// kernelParameters are those of a lab on any emulator.
var kernelParameters = []string{
	"quiet", "panic=-1", "clonecheck.role=" + role,
	// These only cost time here.
	"mitigations=off", "init_on_alloc=0", "cryptomgr.notests", "nowatchdog", "audit=0",
	// Huge pages spare a booting guest most of its faults. Anywhere else they would touch unused memory.
	"transparent_hugepage=madvise",
	// The emulated CRC32 instruction is so slow that a Go program which imports zstd would take 25 ms more to start.
	"GODEBUG=cpu.sse42=off",
	// A VMM may reserve a guest that is larger than the lab, of which little is used.
	"sysctl.vm.overcommit_memory=1",
}

// Start boots a lab and waits until it takes calls. ctx bounds only the boot.
func Start(ctx context.Context, config Config) (_ *Lab, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("start the lab: %w", err)
		}
	}()
	if config.Kernel == nil {
		return nil, errors.New("Config.Kernel is not set")
	}
	if !mainCalled.Load() {
		return nil, errors.New("call lab.Main first in main or TestMain")
	}
	if config.Emulator == nil {
		if config.Emulator, err = EmulatorOf(""); err != nil {
			return nil, err
		}
	}
	config.MemoryMiB = cmp.Or(config.MemoryMiB, 4096)
	if config.Disk != "" && config.Emulator.Spec().DiskDevice == "" {
		// It then takes RAM, of which files get nine tenths.
		var file unix.Stat_t
		if err := unix.Stat(config.Disk, &file); err != nil {
			return nil, fmt.Errorf("%s: %w", config.Disk, err)
		}
		config.MemoryMiB += int(file.Blocks*512>>20) * 10 / 9
		config.Files, config.Disk = append(slices.Clone(config.Files), config.Disk), ""
	}
	// A packed file would take its size three times: in the emulator, in the lab's archive, and unpacked.
	var large []string
	config.Files = slices.DeleteFunc(slices.Clone(config.Files), func(path string) bool {
		const largestPacked = 128 << 20
		info, err := os.Stat(path)
		isLarge := err == nil && filepath.IsAbs(path) && info.Size() > largestPacked
		if isLarge {
			large = append(large, path)
		}
		return isLarge
	})
	l := &Lab{emulator: config.Emulator.Spec().Name, console: &tail{log: config.Console}, channel: &watchedConn{}, ended: make(chan struct{})}
	boot := emulator.Boot{
		Kernel: config.Kernel, Cmdline: strings.Join(kernelParameters, " ") + " " + config.Cmdline, Pack: config.pack,
		CPU: cmp.Or(config.CPU, DefaultCPU), MemoryMiB: config.MemoryMiB, Console: l.console, Disk: config.Disk,
		Nice: config.Nice, Checkpoint: config.Checkpoint,
	}
	if config.Beside != nil {
		boot.Beside = config.Beside.process.PID()
	}
	if l.process, l.channel.Conn, err = config.Emulator.Start(boot); err != nil {
		return nil, err
	}
	l.delay = rundelay.Process(l.process.PID())
	if l.session, err = yamux.Client(l.channel, sessionConfig()); err != nil {
		l.process.Kill()
		return nil, errors.Join(err, l.channel.Close())
	}
	l.watching.Go(func() { l.watch(heartbeat) })

	// The first call waits for the boot, so the time that it carries is stale on arrival.
	for range 2 {
		if err := l.setClock(ctx, config.ClockAhead); err != nil {
			_ = l.Close()
			return nil, err
		}
	}
	if _, counts := l.process.(emulator.Counter); !counts {
		l.watching.Go(l.reportRunDelay)
	}
	for _, path := range large {
		if err := l.CopyIn(ctx, path, path); err != nil {
			_ = l.Close()
			return nil, err
		}
	}
	return l, nil
}

func (l *Lab) setClock(ctx context.Context, ahead time.Duration) error {
	return l.call(ctx, request{Op: opSetClock, UnixNano: time.Now().Add(ahead).UnixNano(), Seed: rand.Text() + rand.Text()}, (*stream).result)
}

// Close ends the lab and everything in it. Pending calls return an error that wraps net.ErrClosed.
func (l *Lab) Close() error {
	l.stop(closed)
	l.watching.Wait()
	return nil
}

func closed() error { return fmt.Errorf("the lab was closed: %w", net.ErrClosed) }

// stop kills the emulator. The first caller's cause is kept, and is asked for once the console is complete.
func (l *Lab) stop(cause func() error) {
	l.stopOnce.Do(func() { l.end(cause) })
}

func (l *Lab) end(cause func() error) {
	l.process.Kill()
	_ = l.channel.Close()
	_ = l.session.Close()
	l.cause = cause()
	close(l.ended)
}

// open starts a call. A lab that takes no more calls blocks it until the watchdog acts.
func (l *Lab) open(req request) (*stream, error) {
	conn, err := l.session.OpenStream()
	if err != nil {
		return nil, err
	}
	s := newStream(conn)
	if err := s.sendJSON(frameRequest, req); err != nil {
		s.abandon()
		return nil, err
	}
	return s, nil
}

// call runs one exchange, which is cut off if ctx ends.
func (l *Lab) call(ctx context.Context, req request, exchange func(*stream) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s, err := l.open(req)
	if err != nil {
		return l.explain(ctx, err)
	}
	defer s.abandon()
	defer context.AfterFunc(ctx, s.interrupt)()
	return l.explain(ctx, exchange(s))
}

// explain replaces a broken stream's error with the reason that it broke.
func (l *Lab) explain(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case l.session.IsClosed() || errors.Is(err, errChannel):
		<-l.ended
		return l.cause
	}
	return err
}
