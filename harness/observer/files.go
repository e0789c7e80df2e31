package observer

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"
)

// The errors of failed file calls. EDQUOT stands for a full disk, since ENOSPC means that the host's own is full.
const (
	ErrDiskFull = unix.EDQUOT
	ErrDisk     = unix.EIO
)

// Action is what a file call does. System calls that can stand in for each other share one.
type Action string

// The actions.
const (
	Open     Action = "open"
	Mkdir    Action = "mkdir"
	Truncate Action = "truncate"
	Write    Action = "write"
	Sync     Action = "fsync"
	Link     Action = "link"
	Rename   Action = "rename"
	Read     Action = "read"
	Map      Action = "mmap"
	// Attach is bind(2) or connect(2) on a Unix socket, wherever that lies. A device gets its host's end so.
	Attach Action = "attach"
)

// Transfers says whether the action moves bytes.
func (a Action) Transfers() bool { return a == Read || a == Write }

// Step is one file call, or all the reads or writes of one file.
type Step struct {
	Action Action
	// File is the last part of the path without its digits, which differ from one run to the next.
	File string
	// Nth counts the watch's steps with this action and file, from 1.
	Nth int `json:",omitempty"`
	// Bytes is how much was read or written.
	Bytes int64 `json:",omitempty"`
}

func (s Step) String() string {
	if s.Nth > 1 {
		return fmt.Sprintf("%s %d of %q", s.Action, s.Nth, s.File)
	}
	return fmt.Sprintf("%s of %q", s.Action, s.File)
}

// FileFault makes a step fail, and each later one with its action and file. A read or write first transfers Bytes,
// so it stops half way as on a disk that fills. An empty File stands for all files together.
type FileFault struct {
	Step
	// Short fails nothing. Every other read or write then transfers only half of what it was asked to, as POSIX allows.
	Short bool `json:",omitempty"`
}

func (f FileFault) String() string {
	switch {
	case f.Short:
		return fmt.Sprintf("a short %v", f.Step)
	case f.Action.Transfers():
		return fmt.Sprintf("a %v that stops half way", f.Step)
	}
	return fmt.Sprintf("a failed %v", f.Step)
}

// Err is the error of the calls that fail.
func (f FileFault) Err() unix.Errno {
	switch f.Action {
	case Read, Map, Sync, Attach:
		return ErrDisk
	}
	return ErrDiskFull
}

// fileCall says where a system call has its operands, as indices of its arguments.
type fileCall struct {
	action Action
	// fd is the file, or the directory of a relative path. Count is the length of a transfer. Each may be absent.
	fd, path, count int
}

const absent = -1

// fileCalls has the calls of every architecture. Of a link, a rename or a copy, it has the destination.
var fileCalls = func() map[uint32]fileCall {
	calls := map[uint32]fileCall{
		unix.SYS_OPENAT:          {Open, 0, 1, absent},
		unix.SYS_OPENAT2:         {Open, 0, 1, absent},
		unix.SYS_MKDIRAT:         {Mkdir, 0, 1, absent},
		unix.SYS_FTRUNCATE:       {Truncate, 0, absent, absent},
		unix.SYS_FALLOCATE:       {Truncate, 0, absent, absent},
		unix.SYS_WRITE:           {Write, 0, absent, 2},
		unix.SYS_PWRITE64:        {Write, 0, absent, 2},
		unix.SYS_WRITEV:          {Write, 0, absent, absent},
		unix.SYS_PWRITEV:         {Write, 0, absent, absent},
		unix.SYS_PWRITEV2:        {Write, 0, absent, absent},
		unix.SYS_SENDFILE:        {Write, 0, absent, 3},
		unix.SYS_SPLICE:          {Write, 2, absent, 4},
		unix.SYS_COPY_FILE_RANGE: {Write, 2, absent, 4},
		unix.SYS_FSYNC:           {Sync, 0, absent, absent},
		unix.SYS_FDATASYNC:       {Sync, 0, absent, absent},
		unix.SYS_LINKAT:          {Link, 2, 3, absent},
		unix.SYS_RENAMEAT:        {Rename, 2, 3, absent},
		unix.SYS_RENAMEAT2:       {Rename, 2, 3, absent},
		unix.SYS_READ:            {Read, 0, absent, 2},
		unix.SYS_PREAD64:         {Read, 0, absent, 2},
		unix.SYS_READV:           {Read, 0, absent, absent},
		unix.SYS_PREADV:          {Read, 0, absent, absent},
		unix.SYS_PREADV2:         {Read, 0, absent, absent},
		unix.SYS_MMAP:            {Map, 4, absent, absent},
		unix.SYS_BIND:            {Attach, absent, 1, absent},
		unix.SYS_CONNECT:         {Attach, absent, 1, absent},
	}
	maps.Copy(calls, legacyFileCalls)
	return calls
}()

// decideFile records a file call and applies the fault. It leaves alone what an adapter does on its VMM's behalf.
func (k *interposer) decideFile(t thread, call fileCall, args [6]uint64) verdict {
	k.mu.Lock()
	defer k.mu.Unlock()
	w := k.watch
	if w.Dir == "" {
		return verdict{}
	}
	// A path that cannot be read is one that the kernel will not take either.
	path, err := t.operand(call, args)
	if err != nil || call.action != Attach && !w.covers(path) || !k.adapterIsVMM && t.belongsTo(k.adapter) {
		return verdict{}
	}
	step := Step{Action: call.action, File: strings.Map(dropDigit, filepath.Base(path))}
	if !step.Action.Transfers() {
		w.stepCounts[step]++
		step.Nth = w.stepCounts[step]
		if len(w.Steps) < mostCalls {
			w.Steps = append(w.Steps, step)
		}
		if f := w.File; f.aimsAt(step) && step.Nth >= f.Nth {
			w.strike()
			return verdict{fail: f.Err()}
		}
		return verdict{}
	}
	return k.decideTransfer(t, step, call, args)
}

func (k *interposer) decideTransfer(t thread, step Step, call fileCall, args [6]uint64) verdict {
	w := k.watch
	aimed, restore := w.File.aimsAt(step), func() {}
	if w.File != nil && !aimed {
		return verdict{} // Seeing the result doubles the cost of a call.
	}
	if aimed {
		var asked int64
		if call.count != absent {
			asked = int64(args[call.count])
		}
		allowed, errno := w.allow(asked)
		if errno != 0 {
			w.strike()
			return verdict{fail: errno}
		}
		if allowed < asked && t.setArgument(call.count, uint64(allowed)) == nil {
			w.strike()
			// A system call preserves its argument registers, and the caller may rely on that.
			restore = func() { _ = t.setArgument(call.count, args[call.count]) }
		}
	}
	return verdict{after: func(result int64) int64 {
		restore()
		k.mu.Lock()
		defer k.mu.Unlock()
		at := slices.IndexFunc(w.Steps, func(s Step) bool { return s.Action == step.Action && s.File == step.File })
		if at < 0 {
			at, w.Steps = len(w.Steps), append(w.Steps, step)
		}
		if w.Steps[at].Bytes += max(result, 0); aimed {
			w.transferred += max(result, 0)
		}
		return result
	}}
}

// allow returns how much of a transfer may go ahead, or its error. Asked is zero for a vector, which cannot be cut.
func (w *watch) allow(asked int64) (int64, unix.Errno) {
	f := w.File
	if f.Short {
		if w.cut = !w.cut; !w.cut {
			return asked, 0
		}
		// A read may ask for far more than the file has. Whole blocks suit O_DIRECT.
		const block = 4096
		half := max(min(asked, f.Bytes)/2, 1)
		return min(asked, cmp.Or(half&^(block-1), half)), 0
	}
	if room := f.Bytes - w.transferred; room > 0 && asked > 0 {
		return min(asked, room), 0
	}
	return 0, f.Err()
}

func (w *watch) strike() {
	if !w.Failed {
		w.Failed, w.Live = true, len(w.Entered) > 0
	}
}

func (f *FileFault) aimsAt(step Step) bool {
	return f != nil && f.Action == step.Action && (f.File == "" || f.File == step.File)
}

// covers leaves out a VM's logs.
func (w *watch) covers(path string) bool {
	kind := filepath.Ext(path)
	return strings.HasPrefix(path+"/", w.Dir+"/") && kind != ".log" && kind != ".jsonl"
}

func dropDigit(r rune) rune {
	if unicode.IsDigit(r) {
		return -1
	}
	return r
}
