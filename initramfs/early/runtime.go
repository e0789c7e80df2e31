package early

import "os"

// CalmRuntime lets the kernel wake this process's Go monitor thread up to 10 ms late. Whenever a goroutine
// runs, that thread sleeps for 20 µs at a time, and in a virtual machine each sleep costs several exits. Go's
// timers do not depend on it. It is only a hint: it needs /proc and CAP_SYS_NICE.
func CalmRuntime() {
	tasks, err := os.Open("/proc/self/task")
	if err != nil {
		return
	}
	defer tasks.Close()
	// Threads are listed by age, and the monitor is the first that the runtime starts.
	if threads, _ := tasks.Readdirnames(2); len(threads) == 2 {
		_ = os.WriteFile("/proc/"+threads[1]+"/timerslack_ns", []byte("10000000"), 0)
	}
}
