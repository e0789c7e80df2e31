package genid

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/cpulist"
)

// Settle returns once the kernel's driver has acted on any notification that the VMM has raised. A request from
// the host can overtake one, which passes from the interrupt to its thread, to a worker of kacpid and to one of
// kacpi_notify (drivers/acpi/osl.c). No system call flushes those queues, so Settle waits for their threads.
func Settle(ctx context.Context) error {
	if err := visitEachCPU(); err != nil {
		return err
	}
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return err
	}
	return awaitCarriers(ctx, proc)
}

// visitEachCPU relies on a CPU taking its pending interrupts before it runs user space.
func visitEachCPU() error {
	online, err := cpulist.Online()
	if err != nil {
		return err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var usual unix.CPUSet
	if err := unix.SchedGetaffinity(0, &usual); err != nil {
		return os.NewSyscallError("sched_getaffinity", err)
	}
	for _, cpu := range online {
		var one unix.CPUSet
		one.Set(cpu)
		// EINVAL is for a CPU outside the agent's cpuset.
		if failure := unix.SchedSetaffinity(0, &one); !errors.Is(failure, unix.EINVAL) {
			err = errors.Join(err, failure)
		}
	}
	return os.NewSyscallError("sched_setaffinity", errors.Join(err, unix.SchedSetaffinity(0, &usual)))
}

// awaitCarriers sees each thread at rest once in a round, so a round moves a notification on by at least one
// thread. There are three, and a pool may have to wake or create a worker for each of the last two.
func awaitCarriers(ctx context.Context, proc procfs.FS) error {
	const rounds = 5
	unrelated := map[int]bool{}
	for range rounds {
		threads, err := proc.AllProcs()
		if err != nil {
			return err
		}
		for _, thread := range threads {
			for !unrelated[thread.PID] {
				stat, err := thread.Stat()
				if errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ESRCH) {
					break
				}
				if err != nil {
					return err
				}
				if unrelated[thread.PID] = !isCarrier(stat); unrelated[thread.PID] || !mayCarry(stat) {
					break
				}
				select {
				case <-time.After(time.Millisecond):
				case <-ctx.Done():
					return fmt.Errorf("the kernel's thread %s is still at work: %w", stat.Comm, context.Cause(ctx))
				}
			}
		}
	}
	return nil
}

// isCarrier picks the workers, and the threads "irq/N-acpi" and "irq/N-ACPI:Ged".
func isCarrier(stat procfs.ProcStat) bool {
	const kernelThread = 0x00200000 // PF_KTHREAD
	name := strings.ToLower(stat.Comm)
	return stat.Flags&kernelThread != 0 && (strings.HasPrefix(name, "kworker/") || strings.Contains(name, "acpi"))
}

// mayCarry says whether a notification may be in a carrier's hands, or queued behind its work.
func mayCarry(stat procfs.ProcStat) bool {
	// A worker's name ends in "+QUEUE" while it runs an item (wq_worker_comm). Its pool passes the other items on
	// when it blocks, and an unbound pool does not wait for it at all.
	_, queue, working := strings.Cut(stat.Comm, "+")
	if working && !strings.Contains(queue, "acpi") {
		return stat.State == "R" && !strings.HasPrefix(stat.Comm, "kworker/u")
	}
	return stat.State == "R" || stat.State == "D"
}
