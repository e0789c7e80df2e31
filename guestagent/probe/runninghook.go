package probe

import (
	"strings"

	"github.com/prometheus/procfs"

	"github.com/clonecheck/clonecheck/guestagent/repair"
)

// RunningHook returns the path of the hook that the agent is waiting for, or "".
var RunningHook = define("running-hook", func(*server, None) (string, error) {
	processes, err := procfs.AllProcs()
	for _, process := range processes {
		// A hook leads a process group. A daemon that it has left behind leads none, or a session too.
		if stat, err := process.Stat(); err != nil || stat.PGRP != stat.PID || stat.Session == stat.PID {
			continue
		}
		environment, _ := process.Environ() // It may have ended.
		for _, variable := range environment {
			if path, isHook := strings.CutPrefix(variable, repair.HookVariable+"="); isHook {
				return path, nil
			}
		}
	}
	return "", err
})
