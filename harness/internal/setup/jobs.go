package setup

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/harness/platform"
)

const (
	// A worker on hardware gets a CPU for each vCPU of the largest usual guest. With only one, no vCPUs would run side by side.
	usualCPUs, leastCPUs = 4, 2
	// Each worker boots its own templates, so more than these gain little.
	mostUsualJobs = 8
)

// capacity is what this process may use of its host.
type capacity struct {
	// cpus has the threads of each core next to each other.
	cpus []int
	// quota is the number of CPUs that a cgroup leaves of them.
	quota, memoryMiB int
}

// jobNeeds is what each worker takes.
type jobNeeds struct {
	memoryMiB int
	// emulated says that its guests share one thread. exclusive says that workers may be in each other's way.
	emulated, exclusive bool
}

// jobs returns the number of workers for --jobs, whose default is zero.
func (c capacity) jobs(asked int, needs jobNeeds) (int, error) {
	usual, least := usualCPUs, leastCPUs
	if needs.emulated {
		usual, least = 1, 1
	}
	switch most := max(1, len(c.cpus)/least); {
	case asked < 0 || asked > most:
		return 0, fmt.Errorf("--jobs is %d; give at most %d, since each job needs %d of this host's %d CPUs to itself", asked, most, least, len(c.cpus))
	case asked > 0:
		return asked, nil
	case needs.exclusive:
		return 1, nil
	}
	// Two workers never use all their memory at once.
	return max(1, min(min(len(c.cpus), c.quota)/usual, max(2, c.memoryMiB/needs.memoryMiB), mostUsualJobs)), nil
}

// share returns the CPUs of one of several workers.
func (c capacity) share(index, jobs int) []int {
	each := len(c.cpus) / jobs
	return c.cpus[index*each:][:each]
}

func hostCapacity() (capacity, error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return capacity{}, fmt.Errorf("reading the allowed CPUs: %w", err)
	}
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return capacity{}, err
	}
	cpus, err := proc.CPUInfo()
	if err != nil {
		return capacity{}, err
	}
	var system unix.Sysinfo_t
	if err := unix.Sysinfo(&system); err != nil {
		return capacity{}, err
	}
	c := capacity{quota: runtime.GOMAXPROCS(0), memoryMiB: int(system.Totalram * uint64(system.Unit) >> 20)}
	// A container's own limit. It reads "max" if there is none.
	text, _ := os.ReadFile("/sys/fs/cgroup/memory.max")
	if limit, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
		c.memoryMiB = min(c.memoryMiB, limit>>20)
	}
	slices.SortStableFunc(cpus, func(a, b procfs.CPUInfo) int {
		return cmp.Or(cmp.Compare(a.PhysicalID, b.PhysicalID), cmp.Compare(a.CoreID, b.CoreID))
	})
	for _, cpu := range cpus {
		if allowed.IsSet(int(cpu.Processor)) {
			c.cpus = append(c.cpus, int(cpu.Processor))
		}
	}
	return c, nil
}

// planJobs sets Workers.
func (s *Setup) planJobs() (err error) {
	if s.options.Jobs > 1 && strings.HasPrefix(s.options.Target.Name, "unix:") {
		return fmt.Errorf("--jobs is %d, but %s is one adapter; use exec:PATH", s.options.Jobs, s.options.Target.Name)
	}
	if s.capacity, err = hostCapacity(); err != nil {
		return err
	}
	t, memoryMiB := s.Target, hostMemoryMiB+harness.GuestsAtOnce*max(s.memoryMiB, harness.DefaultMemoryMiB)
	s.Workers, err = s.capacity.jobs(s.options.Jobs, jobNeeds{
		memoryMiB: memoryMiB,
		emulated:  t.InLab() || t.Report.Backend == platform.TCG,
		// A third party's adapter may use fixed paths, and so may the user's settings. The pool of huge pages is the host's.
		exclusive: !t.InLab() && (t.ThirdParty || t.Report.Settings != "" || t.HugePages),
	})
	// Bochs skips the time in which its lab is idle. With many workers, the longest cases set a run's time anyway.
	s.Fills = t.InLab() && s.options.LabHost != lab.Intel && s.options.Jobs == 0 && s.Workers <= usualCPUs && s.capacity.memoryMiB >= s.Workers*memoryMiB
	return err
}
