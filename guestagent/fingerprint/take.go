package fingerprint

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/internal/scan"
)

// Plan is what the user asks for.
type Plan struct {
	// Files are patterns, on top of the usual ones. Checks are commands.
	Files, Checks []string
	// Search has the folders to search for private keys. With none, every local file system is searched.
	Search []string
	// Timeout bounds the reading of all files, and each run of a check.
	Timeout time.Duration
}

// Validate names the flag that is wrong, and not its text.
func (p Plan) Validate() error {
	for i, pattern := range p.Files {
		if !scan.IsPattern(pattern) {
			return fmt.Errorf("--file number %d is not an absolute path or pattern", i+1)
		}
	}
	switch {
	case slices.ContainsFunc(p.Search, func(dir string) bool { return !path.IsAbs(dir) }):
		return errors.New("--search takes an absolute path")
	case slices.ContainsFunc(p.Checks, func(check string) bool { return strings.TrimSpace(check) == "" }):
		return errors.New("a --check is empty")
	case max(len(p.Files), len(p.Checks), len(p.Search)) > maxArguments:
		return fmt.Errorf("give each of --file, --check and --search at most %d times", maxArguments)
	case p.Timeout <= 0:
		return errors.New("--timeout takes a time such as 5m")
	}
	return nil
}

// taker is the state of one reading.
type taker struct {
	Plan
	guest
	key      *Key
	scanner  scan.Scanner
	deadline time.Time
	items    []*Item
	// files has the items of files, by name. Budget is the number of digests that they may still add.
	files  map[string]*Item
	budget int
	// identity has each value of the guest's identity and addresses, and the tokens in those.
	identity map[scan.Digest]bool
}

// Take reads the machine that it runs on.
func Take(plan Plan, key *Key) (*Fingerprint, error) {
	machine, err := thisGuest()
	if err != nil {
		return nil, err
	}
	return take(machine, plan, key)
}

func take(machine guest, plan Plan, key *Key) (*Fingerprint, error) {
	t := &taker{Plan: plan, guest: machine, key: key, files: map[string]*Item{}, budget: maxDigests, identity: map[scan.Digest]bool{}}
	t.scanner = scan.Scanner{
		Hash:  func(content []byte) uint64 { return uint64(key.digest("field", content)) },
		Times: []time.Time{time.Now()},
	}
	t.readDraws()
	// Checks come before files, because a service may make its key at its first request.
	var outputs []scan.Output
	for _, check := range plan.Checks {
		outputs = append(outputs, t.scanner.Sample(scan.Shell{Patience: plan.Timeout}, check))
	}

	t.deadline = time.Now().Add(plan.Timeout)
	done := make(chan struct{})
	go func() {
		defer close(done)
		t.spareTimes()
		t.readNetwork()
		t.readFiles()
	}()
	const grace = 30 * time.Second
	select {
	case <-done:
	case <-time.After(plan.Timeout + grace):
		return nil, errors.New("a file system does not answer; leave it out of --search and --file")
	}
	for i, output := range outputs {
		t.addCheck(i, output)
	}
	return t.finish(), nil
}

func (t *taker) finish() *Fingerprint {
	// Clones that nobody repaired may draw alike, so the clocks tell their runs apart.
	var uptime unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) // Linux 2.6.39 has it.
	f := &Fingerprint{
		Schema: Schema, Key: t.key.ID(), Narrow: len(t.Search) > 0,
		Plan: t.key.digest("plan", fmt.Appendf(nil, "%q %q %q %q", t.Files, t.Checks, t.Search, scan.Usual)),
		Run:  t.key.digest("run", fmt.Appendf(nil, "%d %d %d", time.Now().UnixNano(), uptime.Nano(), os.Getpid())),
	}
	for _, item := range t.items {
		for _, list := range []*[]Digest{&item.Values, &item.Keys, &item.Draws, &item.Tokens, &item.Words} {
			slices.Sort(*list)
			*list = slices.Compact(*list)
		}
		f.Items = append(f.Items, *item)
	}
	return f
}

// add adds an item whose name is no secret.
func (t *taker) add(kind, name string) *Item {
	item := &Item{Kind: kind, Name: name}
	t.items = append(t.items, item)
	return item
}

// addSealed adds an item that goes by a label for anyone without the key.
func (t *taker) addSealed(kind, label, name string) *Item {
	item := t.add(kind, label)
	item.Sealed = t.key.seal(name)
	return item
}

var (
	errOverdue  = errors.New("time ran out")
	errOverflow = errors.New("a limit was reached")
)

// fail keeps an item's first problem. The error may name a file, so it is sealed.
func (t *taker) fail(item *Item, err error) {
	switch {
	case err == nil || item.Problem != "":
	case errors.Is(err, errOverdue):
		item.Problem = Overdue
	case errors.Is(err, errOverflow):
		item.Problem = Overflow
	case errors.Is(err, fs.ErrPermission):
		item.Problem, item.Cause = Denied, t.key.seal(err.Error())
	default:
		item.Problem, item.Cause = Unreadable, t.key.seal(err.Error())
	}
}

// readDraws draws several times, since one clone may have drawn a little more than another from the same state.
func (t *taker) readDraws() {
	item := t.add(scan.SeedKind, KernelDraws)
	for range 32 {
		drawn, err := os.ReadFile(t.root + KernelDraws)
		if err != nil {
			t.fail(item, err)
			return
		}
		item.Values = append(item.Values, t.key.digest(KernelDraws, drawn))
	}
}

// readNetwork has no interface's name, which may be its MAC.
func (t *taker) readNetwork() {
	items := map[string]*Item{}
	err := t.network(func(name string, value []byte) {
		if items[name] == nil {
			items[name] = t.add(NetworkKind, name)
		}
		if t.budget--; t.budget < 0 {
			t.fail(items[name], errOverflow)
			return
		}
		items[name].Values = append(items[name].Values, t.key.digest(name, value))
		switch name {
		case scan.MAC:
			t.noteIdentity([]byte(net.HardwareAddr(value).String()))
		case scan.IPv4Address, scan.IPv6Address:
			t.noteIdentity([]byte(net.IP(value).String()))
		}
	})
	if err != nil {
		t.fail(t.add(NetworkKind, "the addresses and secrets of the network"), err)
	}
}

// noteIdentity keeps a value that has a row of its own from counting again in a check or a file.
func (t *taker) noteIdentity(value []byte) {
	t.identity[t.scanner.Digest(value)], t.identity[t.scanner.Digest(append(slices.Clip(value), '\n'))] = true, true
	for _, field := range t.scanner.TextFields(value, scan.ForOutput) {
		t.identity[field.Digest] = true
	}
}

func (t *taker) scoped(scope string, digest scan.Digest) Digest {
	return t.key.digest(scope, fmt.Appendf(nil, "%x", digest))
}

// addCheck sorts a check's tokens by what it would mean if another clone had them.
func (t *taker) addCheck(index int, output scan.Output) {
	const mostTokens = 2048
	item, scope := t.addSealed(CommandKind, fmt.Sprint("check ", index+1), t.Checks[index]), "check "+t.Checks[index]
	if output.Error != "" {
		item.Problem, item.Cause = Failed, t.key.seal(output.Error)
		return
	}
	// Output that never changes counts once, however many runs there was time for.
	runs := slices.Compact(slices.Clone(output.Runs))
	item.Values = []Digest{t.key.digest(scope, fmt.Appendf(nil, "%x", runs))}
	if len(runs) == 1 && t.identity[runs[0]] {
		item.Words = append(item.Words, item.Values...)
	}
	fields := slices.DeleteFunc(output.Fields, func(field scan.Field) bool { return t.identity[field.Digest] })
	// A word such as "starting" may come in one run. Words that are new in most runs were drawn.
	once := 0
	for _, field := range fields {
		if field.Plain && output.Counts[field.Digest] == 1 {
			once++
		}
	}
	drawsWords := once >= max(3, len(output.Runs)/2)
	// A limit should cut the plain words first.
	slices.SortStableFunc(fields, func(a, b scan.Field) int { return cmp.Compare(plainness(a), plainness(b)) })
	item.Cut = output.Cut || len(fields) > mostTokens
	for _, field := range fields[:min(len(fields), mostTokens)] {
		list := &item.Words
		switch count := output.Counts[field.Digest]; {
		case field.Plain && count == 1 && drawsWords, !field.Plain && count < len(output.Runs):
			list = &item.Draws
		case !field.Plain:
			list = &item.Tokens
		}
		*list = append(*list, t.scoped(scope, field.Digest))
	}
}

func plainness(field scan.Field) int {
	if field.Plain {
		return 1
	}
	return 0
}
