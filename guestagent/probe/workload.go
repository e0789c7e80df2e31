package probe

import (
	"bufio"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/internal/cgroup"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/guestagent/workload"
	"github.com/clonecheck/clonecheck/initramfs/early"
)

const (
	// WorkloadSalt is the salt of the workload's Source, so that a case can work out its draws.
	WorkloadSalt = "probe"
	// WorkloadMark appears on the console when the workload does the work that was left for it while it
	// was held. It outlasts a clone that is destroyed.
	WorkloadMark = "workload ran"
)

// The requests to the workload. It does nothing but answer them, so each run is accounted for.
const (
	runQuietly = 'q'
	runAndMark = 'm'
)

// Observation is what the workload saw in one run.
type Observation struct {
	Identity  protocol.Identity
	WallClock time.Time
	// Cached is from a generator that was seeded when the workload started, and is never repaired.
	Cached uint64
	// Repaired is from a workload.Source. It is zero if the agent left no seed.
	Repaired uint64
	// Kernel is from the kernel's generator.
	Kernel string
}

func runWorkload(early.Params) error {
	cached := mathrand.NewPCG(mathrand.Uint64(), mathrand.Uint64())
	repaired, _ := workload.NewSource(workload.SeedFile, []byte(WorkloadSalt))
	observations := json.NewEncoder(os.Stdout)
	for request := []byte{0}; ; {
		if _, err := os.Stdin.Read(request); err != nil {
			return err
		}
		seen := Observation{Kernel: rand.Text(), Cached: cached.Uint64(), WallClock: time.Now()}
		if repaired != nil {
			seen.Repaired = repaired.Uint64()
		}
		seen.Identity.Hostname, _ = os.Hostname()
		seen.Identity.MachineID = readLine("/etc/machine-id")
		seen.Identity.BootID = readLine("/proc/sys/kernel/random/boot_id")
		if request[0] == runAndMark {
			fmt.Fprintln(os.Stderr, WorkloadMark)
		}
		if err := observations.Encode(seen); err != nil {
			return err
		}
	}
}

// readLine returns a file's text, or the error in its place.
func readLine(path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	return strings.TrimSpace(string(text))
}

// workloadProcess is the probe's end of the workload.
type workloadProcess struct {
	mu       sync.Mutex
	group    cgroup.Group
	requests io.Writer // nil until it is started
	asked    int
	seen     []Observation
	// answered gets a token after each observation.
	answered chan struct{}
}

// WorkloadCgroup is what an agent must be told to hold, since it would otherwise hold the probe too.
const WorkloadCgroup = cgroup.DefaultName

// StartWorkload starts the workload in the cgroup that the agent holds.
var StartWorkload = define("start-workload", func(s *server, _ None) (None, error) {
	group, err := cgroup.Open(WorkloadCgroup)
	if err != nil {
		return None{}, err
	}
	cmd, err := self(workloadName)
	if err != nil {
		return None{}, err
	}
	cmd.Stdout = nil
	requests, inErr := cmd.StdinPipe()
	answers, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return None{}, err
	}
	if err := group.Start(cmd); err != nil {
		return None{}, err
	}
	w := &s.workload
	w.mu.Lock()
	defer w.mu.Unlock()
	w.group, w.requests, w.answered = group, requests, make(chan struct{}, 1)
	go w.collect(answers)
	return None{}, nil
})

func (w *workloadProcess) collect(answers io.Reader) {
	for lines := bufio.NewScanner(answers); lines.Scan(); {
		var seen Observation
		if json.Unmarshal(lines.Bytes(), &seen) != nil {
			continue
		}
		w.mu.Lock()
		w.seen = append(w.seen, seen)
		w.mu.Unlock()
		select {
		case w.answered <- struct{}{}:
		default:
		}
	}
}

func (w *workloadProcess) ask(request byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.requests == nil {
		return errors.New("the workload was not started")
	}
	w.asked++
	_, err := w.requests.Write([]byte{request})
	return err
}

func (w *workloadProcess) state() (frozen bool, runs int, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.requests != nil {
		frozen, err = w.group.Frozen()
	}
	return frozen, len(w.seen), err
}

// WorkloadRuns is every run of the workload since it started.
type WorkloadRuns struct {
	Seen []Observation
	// Waiting counts the requests that it has not answered.
	Waiting int
}

// RunWorkload gives the workload work, and waits for at most the given time until it has done all it has.
var RunWorkload = define("run-workload", func(s *server, timeout time.Duration) (WorkloadRuns, error) {
	w := &s.workload
	if err := w.ask(runQuietly); err != nil {
		return WorkloadRuns{}, err
	}
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	for expired := false; ; {
		w.mu.Lock()
		runs := WorkloadRuns{Seen: slices.Clone(w.seen), Waiting: w.asked - len(w.seen)}
		w.mu.Unlock()
		if runs.Waiting == 0 || expired {
			return runs, nil
		}
		select {
		case <-w.answered:
		case <-timer.C:
			expired = true
		}
	}
})

// ReadSeed returns the seed that was left for the workload, or nothing if there is none.
var ReadSeed = define("read-seed", func(*server, None) ([]byte, error) {
	seed, err := os.ReadFile(workload.SeedFile)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	return seed, err
})
