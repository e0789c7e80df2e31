// Package process lists the guest's processes.
package process

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
)

// Others returns each live process of user space but the caller.
func Others() ([]int, error) {
	all, err := procfs.AllProcs()
	pids := make([]int, len(all))
	for i, process := range all {
		pids[i] = process.PID
	}
	return KeepOthers(pids), err
}

// KeepOthers drops the caller, kernel threads and processes that have ended.
func KeepOthers(pids []int) []int {
	return slices.DeleteFunc(pids, func(pid int) bool {
		if pid == os.Getpid() {
			return true
		}
		if _, err := os.Readlink(File(pid, "exe")); err == nil {
			return false
		}
		// A process whose first thread has ended shows no program either.
		threads, _ := os.ReadDir(File(pid, "task"))
		return len(threads) < 2
	})
}

// LiveThread returns pid, or another of its threads if the first has ended, which takes its links in /proc with it.
func LiveThread(pid int) int {
	threads, _ := procfs.AllThreads(pid)
	for _, thread := range threads {
		if _, err := os.Readlink(File(thread.PID, "exe")); err == nil {
			return thread.PID
		}
	}
	return pid
}

// File returns the path of an entry of a process in /proc.
func File(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// Name returns the name that ps shows, or "" for a process that has ended.
func Name(pid int) string {
	name, _ := os.ReadFile(File(pid, "comm"))
	return strings.TrimSpace(string(name))
}

// Describe names a process in a message.
func Describe(pid int) string { return fmt.Sprintf("process %d (%s)", pid, Name(pid)) }

// HasEnded says whether a process is gone, or only waits to be reaped.
func HasEnded(pid int) bool {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return true
	}
	stat, err := process.Stat()
	return err != nil || stat.State == "Z" && stat.NumThreads <= 1
}

// Program is the program that a process ran when it was opened.
type Program struct{ maps *os.File }

// OpenProgram opens /proc/PID/maps, which stays tied to that address space.
func OpenProgram(pid int) (Program, error) {
	maps, err := os.Open(File(pid, "maps"))
	return Program{maps}, err
}

// Runs is false once the process has called execve(2), or has ended.
func (p Program) Runs() bool {
	n, _ := p.maps.ReadAt(make([]byte, 1), 0)
	return n > 0
}

// Close releases the file.
func (p Program) Close() { p.maps.Close() }

// Cgroup returns a process's path in the cgroup v2 hierarchy, or "" if it has ended.
func Cgroup(pid int) string { return CgroupIn("", pid) }

// CgroupIn is Cgroup for the v1 hierarchy of a controller, such as name=systemd. "" stands for v2.
func CgroupIn(controller string, pid int) string {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return ""
	}
	groups, _ := process.Cgroups()
	for _, group := range groups {
		if controller == "" && group.HierarchyID == 0 || slices.Contains(group.Controllers, controller) {
			return group.Path
		}
	}
	return ""
}

// Await looks at a state that Linux sends no event for, until it holds.
func Await(ctx context.Context, holds func() bool) error {
	for pause := time.Millisecond; !holds(); pause = min(2*pause, 50*time.Millisecond) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
