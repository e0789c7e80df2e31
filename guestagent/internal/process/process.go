// Package process lists the guest's processes.
package process

import (
	"os"
	"slices"
	"strconv"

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

// File returns the path of an entry of a process in /proc.
func File(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// Cgroup returns a process's path in the cgroup v2 hierarchy, or "" if it has ended.
func Cgroup(pid int) string {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return ""
	}
	groups, _ := process.Cgroups()
	for _, group := range groups {
		if group.HierarchyID == 0 {
			return group.Path
		}
	}
	return ""
}
