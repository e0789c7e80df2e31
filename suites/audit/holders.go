package audit

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/probe/auditprobe"
	"github.com/clonecheck/clonecheck/internal/scan"
	"github.com/clonecheck/clonecheck/reports/auditreport"
)

// sign is what shows that a process has renewed something.
type sign int

const (
	// byRestart takes no sign from a process that lives on.
	byRestart sign = iota
	// byReading takes a new reading of an identity, once the old value has left memory.
	byReading
	// byReseeding takes a new seed, once the generator of each old one has left memory.
	byReseeding
	// byDrawing takes a new draw for each old one, once the old values and all other random state that repeats have left memory.
	byDrawing
	// harmless needs no renewal.
	harmless
)

// holder is a part of a process that keeps what it has read.
type holder struct {
	// name ends the row's name, and keeps says what repeats.
	name, keeps string
	renewal     sign
	recipe      string
}

// These are named after Python's modules.
const pythonRandom, pythonTempfile, pythonNumpy = "random", "tempfile", "numpy"

// formerNames has what --allow called a holder before it had a name of its own.
var formerNames = map[string]string{pythonTempfile: pythonRandom, pythonNumpy: "16 bytes", "PostgreSQL": "OpenSSL"}

// keyMakers are the runtimes that make keys or passwords from the generators that they keep.
var keyMakers = []string{"Node.js", "JVM", "Redis", "OpenSSH", "PostgreSQL"}

func (h holder) harm() auditreport.Harm {
	switch {
	case h.renewal == byReading:
		return auditreport.Identity
	case slices.Contains(keyMakers, h.name) || slices.Contains(slices.Collect(maps.Values(cryptoLibraries)), h.name):
		return auditreport.Secret
	}
	return auditreport.Value
}

const restartIt = "Only a restart helps: name its service, or the agent's workload, in /etc/clonecheck/restart."

// runtimes have generators that nothing can reseed, some of them seeded without a call that could be traced. The
// keys are the starts of the names of their programs or libraries.
var runtimes = []struct {
	files []string
	holder
}{
	{[]string{"node", "libnode.so"}, holder{
		"Node.js", "the generators of Math.random and crypto.randomBytes, and the store of crypto.randomUUID", byRestart, restartIt,
	}},
	{[]string{"libjvm.so"}, holder{
		"JVM", "the generators of Math.random, java.util.Random, ThreadLocalRandom, and a SecureRandom that is a DRBG or SHA1PRNG", byRestart, restartIt,
	}},
	{[]string{"redis-server", "redis-check-rdb", "valkey-server", "valkey-check-rdb"}, holder{
		"Redis", "run_id, the replication ID, and the generator of later IDs and of ACL GENPASS", byRestart, restartIt,
	}},
	{[]string{"postgres"}, holder{
		"PostgreSQL", "the generators of random(), gen_random_uuid() and the keys that cancel queries", byRestart, scan.PostgresRecipe,
	}},
	{[]string{"sshd"}, holder{"OpenSSH", "its generators and its host keys", byRestart, "Name its service in /etc/clonecheck/restart, or have a post-restore hook send it SIGHUP."}},
	{[]string{"libcoreclr.so"}, holder{".NET", "the generators of System.Random", byRestart, restartIt}},
	{[]string{"beam.smp"}, holder{"Erlang", "the generators of the rand module", byRestart, restartIt}},
}

var goRuntime = holder{
	"Go", "the runtime's generator, behind the functions of math/rand and math/rand/v2", byRestart,
	restartIt + " If it draws only from crypto/rand and workload.Source, and keeps no key from before, give --allow.",
}

// runtimeOf returns nil for a process with no such runtime.
func runtimeOf(process auditprobe.Process) *holder {
	for _, runtime := range runtimes {
		for _, file := range runtime.files {
			isIt := func(name string) bool { return name == file || strings.HasPrefix(name, file+".") }
			if isIt(path.Base(process.Program)) || slices.ContainsFunc(process.Libraries, isIt) {
				return &runtime.holder
			}
		}
	}
	if process.IsGo {
		return &goRuntime
	}
	return nil
}

// cryptoLibraries each have a generator that takes new entropy when it is reseeded.
var cryptoLibraries = map[string]string{
	"libcrypto": "OpenSSL", "libgnutls": "GnuTLS", "libgcrypt": "Libgcrypt", "libfreeblpriv3": "NSS", "libmbedcrypto": "Mbed TLS",
}

var hardening = holder{name: "hardening", keeps: "keys that harden malloc and hash tables", renewal: harmless}

// isSystemd knows systemd's own programs, and not those that only use its library.
func isSystemd(program string) bool {
	dir, name := path.Split(strings.TrimPrefix(strings.TrimSuffix(program, " (deleted)"), "/usr"))
	return strings.HasPrefix(dir, "/lib/systemd/") || strings.HasPrefix(dir, "/lib/udev/") || dir == "/bin/" && (name == "udevadm" || strings.HasPrefix(name, "systemd-"))
}

// isHardening knows the draws by their size, their flags, their order and who makes them.
func isHardening(process auditprobe.Process, use auditprobe.Use) bool {
	const mallocKey, hashKeys, pythonHashSecret = 8, 16, 24
	switch stem, _, _ := strings.Cut(use.Library, ".so"); {
	case use.Source != auditprobe.Getrandom:
		return false
	case use.Size == mallocKey && use.Flags == unix.GRND_NONBLOCK && (use.Ordinal == 1 || use.InLibc):
		return true
	case use.Size == pythonHashSecret && use.Flags == unix.GRND_NONBLOCK && auditprobe.IsPython(stem):
		return true
	case isRuby(stem):
		// Its first draw salts its hashes. Random gets a later one, when it is first used.
		return use.Ordinal == 1 || use.Ordinal == 2
	default:
		// sd_id128_randomize draws as the hash tables of systemd and of Rust do.
		return use.Size == hashKeys && use.Flags&unix.GRND_INSECURE != 0 && (isSystemd(process.Program) || process.IsRust && !strings.HasPrefix(stem, "libsystemd")) || stem == "libexpat"
	}
}

// memoryHolder stands for random state that no reading accounts for.
func memoryHolder(process auditprobe.Process, where string) holder {
	if isSystemd(process.Program) {
		return invocationIDs
	}
	return holder{
		"memory", "random bytes or a token that differ between two boots and are the same in both clones, in " + where, byRestart,
		"Have it replace and free them on a signal from a post-restore hook, or restart it. If they are no key, ID or generator, give --allow.",
	}
}

var invocationIDs = holder{name: "invocation IDs", keeps: "systemd's IDs of what ran before the snapshot", renewal: harmless}

// holderOf says what keeps a reading. It returns false if nothing is likely to.
func holderOf(process auditprobe.Process, reading auditprobe.Reading) (holder, bool) {
	stem, _, _ := strings.Cut(reading.Library, ".so")
	switch reading.Source {
	case auditprobe.Seed:
		return holder{}, false
	case auditprobe.Uname, auditprobe.Hostname, auditprobe.MachineID, auditprobe.BootID:
		// OpenSSL asks for the kernel's version before it draws.
		h, kept := identityHolder(process, reading)
		return h, kept && (reading.Source != auditprobe.Uname || stem != "libcrypto" || reading.Held > 0)
	}
	// GnuTLS draws one byte when it is loaded, to see whether getrandom works.
	if stem == "libgnutls" && reading.Size == 1 {
		return holder{}, false
	}
	const twisterState = 624 * 4
	isTwister := reading.Size == twisterState && (auditprobe.IsPython(stem) || strings.HasPrefix(stem, "_random."))
	switch runtime := runtimeOf(process); {
	case reading.Through != "":
		// A child's own generator and its temporary names end with it.
		return holder{
			"output of " + reading.Through, "whatever it made of the output of " + reading.Through, byRestart, restartIt,
		}, !isHardening(process, reading.Use) && !isTwister && (reading.Size != 8 || reading.Flags != unix.GRND_NONBLOCK)
	case isHardening(process, reading.Use):
		return hardening, true
	case runtime != nil:
		return *runtime, true
	case isSystemd(process.Program):
		return invocationIDs, true
	case isTwister && reading.Module == pythonTempfile:
		return holder{
			pythonTempfile, "the generator of tempfile's names, which random.seed() does not reach", byReseeding,
			"Call tempfile._get_candidate_names().rng.seed() in a signal handler, and have a post-restore hook send that signal.",
		}, true
	case reading.Module == auditprobe.NumpyRandom:
		return holder{
			pythonNumpy, "numpy's global generator, or one from default_rng()", byDrawing,
			"In a signal handler, call numpy.random.seed() and make each default_rng() again, and have a post-restore hook send that signal.",
		}, true
	case isTwister:
		return holder{pythonRandom, "the generator of Python's random module", byReseeding, "Call seed() on the module and on each random.Random in a signal handler, and have a post-restore hook send that signal."}, true
	case cryptoLibraries[stem] != "":
		return cryptoHolder(process, cryptoLibraries[stem]), true
	}
	return holder{
		cmp.Or(sizeOf(reading.Use), path.Base(string(reading.Source))), "a key, an ID or a generator's seed, if it kept what it drew", byDrawing,
		"Restart it. Or, on a signal from a post-restore hook, have it replace all that it made of each such draw, and free the old. " +
			"If it keeps nothing of them, give --allow.",
	}, true
}

func cryptoHolder(process auditprobe.Process, library string) holder {
	h := holder{library, "the generator of " + library + ", and the keys that it has made", byDrawing, "Have it reseed " + library + " and make its keys again, or restart it."}
	switch program := path.Base(process.Program); {
	case auditprobe.IsPython(program) && library == "OpenSSL":
		h.keeps = "the generator of ssl.RAND_bytes and of TLS"
		h.recipe = `In a handler of a signal from a post-restore hook, call ssl.RAND_add(b"clone", 0) and ssl.RAND_bytes(1), and then make ` +
			`each SSLContext again, or one if there is none. If other threads use OpenSSL, restart it.`
	case program == "nginx":
		// A reload makes new ticket keys from the old generator.
		h.keeps, h.renewal, h.recipe = "the generator of "+library+", and its TLS session-ticket keys", byRestart, restartIt+" A reload is not enough."
	}
	return h
}

func identityHolder(process auditprobe.Process, reading auditprobe.Reading) (holder, bool) {
	what := string(reading.Source)
	if reading.Source == auditprobe.Uname {
		what = string(auditprobe.Hostname)
	}
	h := holder{what, "the source's " + what, byReading, "Have it read the " + what + " again on a signal from a post-restore hook, or restart it."}
	switch program := path.Base(process.Program); {
	case strings.HasPrefix(program, "systemd"), strings.HasPrefix(program, "dbus-"):
		h.recipe = restartIt
	case auditprobe.IsPython(program) && what == string(auditprobe.Hostname):
		h.recipe = "In a signal handler, call socket.gethostname() and replace all that came of the old name, and have a post-restore hook send that signal."
	case reading.Source == auditprobe.Uname && reading.Through == "" && (program == "bash" || program == "agetty" || program == "busybox" && reading.Before == 1 && process.Name != "syslogd"):
		h = holder{name: "prompt", keeps: "the source's host name, which it always reads for its prompt", renewal: harmless}
	}
	// Most callers of uname want the kernel's version. gethostname makes the call from within the C library.
	return h, reading.Source != auditprobe.Uname || reading.Held > 0 || reading.InLibc && reading.Through == "" || reading.Before == 0
}

func sizeOf(use auditprobe.Use) string {
	if use.Size == 0 {
		return ""
	}
	return fmt.Sprintf("%d bytes", use.Size)
}

// describe says what was read, and by which code.
func describe(use auditprobe.Use) string {
	text := string(use.Source)
	switch {
	case use.Source == auditprobe.Uname:
		text = "the " + string(auditprobe.Hostname)
	case use.Size > 0:
		text = sizeOf(use) + " from " + text
	case !path.IsAbs(text):
		text = "the " + text
	}
	if by := cmp.Or(use.Through, use.Library); by != "" {
		text += " in " + by
	}
	return text
}
