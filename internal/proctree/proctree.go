// Package proctree finds the descendants of a process in /proc. A process that ends meanwhile is left out.
package proctree

import (
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Candidates returns every process that could descend from root, and root itself.
func Candidates(root int) (stats []procfs.ProcStat, err error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	// Kernel threads are most of a lab's processes. They have no group, and no process can leave a group for none.
	rootGroup, _ := unix.Getpgid(root)
	for _, process := range all {
		if group, _ := unix.Getpgid(process.PID); group == 0 && rootGroup > 0 {
			continue
		}
		if stat, err := process.Stat(); err == nil {
			stats = append(stats, stat)
		}
	}
	return stats, nil
}

// Descendants returns the IDs of root's descendants, parents first. Adopted, if set, names more of root's children.
func Descendants(root int, adopted func(procfs.ProcStat) bool) ([]int, error) {
	stats, err := Candidates(root)
	if err != nil {
		return nil, err
	}
	children := map[int][]int{}
	for _, stat := range stats {
		switch {
		case stat.PID == root:
		case adopted != nil && adopted(stat):
			children[root] = append(children[root], stat.PID)
		default:
			children[stat.PPID] = append(children[stat.PPID], stat.PID)
		}
	}
	family := children[root]
	for i := 0; i < len(family); i++ {
		family = append(family, children[family[i]]...)
	}
	return family, nil
}
