package scan

import (
	"fmt"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/workload"
)

// The kinds of file, in the order of a report.
const (
	IdentityKind = "identity"
	KeyKind      = "key"
	SeedKind     = "seed"
	// CredentialKind has a secret other than a private key, which was built into the image.
	CredentialKind = "credential"
	// NamedKind is what the user asked for, so that finding nothing is a mistake.
	NamedKind = "file"
)

// CredentialSecret is the key of systemd's encrypted credentials.
const CredentialSecret = "/var/lib/systemd/credential.secret"

// Usual has the files that should be each clone's own, even if the image has them built in.
var Usual = map[string][]string{
	IdentityKind: {
		"/proc/sys/kernel/hostname", "/proc/sys/kernel/random/boot_id", "/etc/hostname", "/etc/machine-id",
		"/var/lib/dbus/machine-id", "/etc/hostid", "/etc/iscsi/initiatorname.iscsi", "/etc/nvme/hostnqn",
		"/etc/nvme/hostid", "/var/lib/cloud/data/instance-id",
		"/var/lib/postgresql/*" + clusterControl, "/var/lib/postgresql/*/*" + clusterControl, "/var/lib/pgsql/*" + clusterControl, "/var/lib/pgsql/*/*" + clusterControl,
	},
	KeyKind: {
		"/etc/ssh/ssh_host_*_key", "/etc/dropbear/*_host_key", "/etc/ssl/private", "/etc/pki/tls/private",
		"/etc/wireguard/*key", "/etc/krb5.keytab",
	},
	SeedKind: {
		"/proc/sys/kernel/random/uuid", workload.SeedFile, "/var/lib/systemd/random-seed", CredentialSecret,
		"/var/lib/urandom/random-seed", "/var/lib/random-seed", "/var/lib/seedrng", "/root/.rnd",
	},
}

// clusterControl ends the name of the file that starts with the system identifier of a PostgreSQL cluster.
const clusterControl = "/global/pg_control"

// IsClusterControl knows PostgreSQL's pg_control.
func IsClusterControl(name string) bool { return strings.HasSuffix(name, clusterControl) }

// Essence returns the part that counts of a file whose rest changes by itself.
func Essence(name string, content []byte) (part []byte, ok bool) {
	switch {
	case len(content) <= 16:
	case strings.HasSuffix(name, CredentialSecret):
		// A repair rewrites the 16 bytes before the key, which bind it to the machine ID.
		return content[16:], true
	case IsClusterControl(name):
		return content[:8], true
	}
	return nil, false
}

// PostgresRecipe mends what a running PostgreSQL keeps.
const PostgresRecipe = "Restart PostgreSQL in each clone: name its service in /etc/clonecheck/restart, or run it in a loop and have a post-restore hook " +
	"send the postmaster SIGINT. Have its clients connect again, since each open connection has generators of its own."

// CommandRecipe mends a command whose output repeats.
const CommandRecipe = "Fix the process or the file that gives this value. If it is a constant, leave it out of the command's output."

// FileRecipe says how to mend a file that repeats.
func FileRecipe(name, kind string) string {
	const hook = "In a post-restore hook, "
	switch {
	case strings.HasPrefix(name, "/etc/ssh/ssh_host_"):
		return "Put ssh-keygen into the image, so that the agent makes new keys. If all clones are meant to share them, give --allow."
	case name == CredentialSecret:
		return "Delete it before the snapshot. If clones must decrypt the image's credentials, give --allow."
	case IsClusterControl(name):
		return "Run initdb in each clone. Or, to keep the data, stop PostgreSQL cleanly, overwrite this file's first 8 bytes from /dev/urandom, " +
			"and run pg_resetwal -f, which loses data after any other stop. If clones never replicate or share a WAL archive, give --allow."
	case strings.HasPrefix(name, "/dev/shm/PostgreSQL."), strings.HasSuffix(name, "/postmaster.pid"), strings.HasPrefix(name, "postgres:"):
		return PostgresRecipe
	case kind == CredentialKind:
		return "Leave it out of the image, or take the snapshot before it is issued. Or replace or delete it in a post-restore hook, and have its user read it again. " +
			"If it is no secret, or all clones are meant to share it, give --allow."
	case name == "/var/lib/dbus/machine-id":
		return fmt.Sprintf("Make %s a link to /etc/machine-id.", name)
	case !strings.HasPrefix(name, "/"):
		return "Have the process replace the value on a signal from a post-restore hook, or restart it. If all clones may share it, give --allow."
	case kind == KeyKind:
		return hook + "make a new key, and have its user load it. If all clones are meant to share it, give --allow."
	case kind == SeedKind:
		return hook + "delete it, or fill it from /dev/urandom."
	}
	return hook + "write a new value, and have its user read it. If all clones may share it, give --allow."
}
