package guest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent"
	"github.com/clonecheck/clonecheck/guestagent/repair"
	"github.com/clonecheck/clonecheck/internal/arch"
)

// provideDevices adds to /dev what the OCI runtime specification asks for, with Docker's options:
// https://github.com/opencontainers/runtime-spec/blob/main/config-linux.md#default-filesystems
func provideDevices() error {
	for link, target := range map[string]string{"fd": "fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"} {
		if err := os.Symlink("/proc/self/"+target, "/dev/"+link); err != nil {
			return err
		}
	}
	for _, m := range []struct {
		fsType, dir, options string
		flags                uintptr
	}{
		{"devpts", "/dev/pts", "ptmxmode=0666,mode=0620,gid=5", 0},
		{"tmpfs", "/dev/shm", "mode=1777", unix.MS_NODEV},
		{"mqueue", "/dev/mqueue", "", unix.MS_NODEV},
	} {
		if err := os.MkdirAll(m.dir, 0o755); err != nil {
			return err
		}
		// ENODEV is a kernel without that file system.
		if err := unix.Mount(m.fsType, m.dir, m.fsType, m.flags|unix.MS_NOSUID|unix.MS_NOEXEC, m.options); err != nil && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("mounting %s: %w", m.dir, err)
		}
	}
	// The console is the output of an init, which any user may open again.
	return os.Stdout.Chmod(0o666)
}

// provideNetwork raises the loopback interface. As under Docker, any user may bind a low port, and ping.
func provideNetwork() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if errors.Is(err, unix.EAFNOSUPPORT) {
		return nil
	}
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(socket)
	loopback, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	loopback.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK)
	return errors.Join(
		os.NewSyscallError("bringing up lo", unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback)),
		os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0),
		os.WriteFile("/proc/sys/net/ipv4/ping_group_range", []byte("0 2147483647"), 0))
}

const hostsFile = "/etc/hosts"

// hostsLine has the address that Debian gives to a host without a permanent one.
func hostsLine(names ...string) string { return "127.0.1.1\t" + strings.Join(names, " ") }

// publishName writes the host name to /etc/hostname, and lets all names resolve. The host name is the first.
func publishName(names []string) error {
	hosts, err := os.ReadFile(hostsFile)
	if err != nil {
		return err
	}
	if !slices.Contains(strings.Fields(string(hosts)), "localhost") {
		hosts = append([]byte("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"), hosts...)
	}
	hosts = fmt.Appendf(nil, "%s\n%s\n", strings.TrimSuffix(string(hosts), "\n"), hostsLine(names...))
	return errors.Join(os.WriteFile(hostsFile, hosts, 0o644), os.WriteFile("/etc/hostname", []byte(names[0]+"\n"), 0o644))
}

// retireAlias leaves a clone only its own name, so that the source's $HOSTNAME is as stale as its host name.
func (r *rootPlan) retireAlias(_ context.Context, event repair.Event) error {
	if event.Kind != repair.PostRestore {
		return nil
	}
	line := regexp.MustCompile(`(?m)^127\.0\.1\.1\t\S+ ` + regexp.QuoteMeta(r.alias) + `$`)
	r.alias = event.Identity.Hostname
	hosts, err := os.ReadFile(hostsFile)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !line.Match(hosts) {
		return nil
	}
	if err != nil {
		return err
	}
	return os.WriteFile(hostsFile, line.ReplaceAllLiteral(hosts, []byte(hostsLine(r.alias))), 0o644)
}

// runAsImageSays runs the agent, and its workload as `docker run` would.
func (r *rootPlan) runAsImageSays(options guestagent.Options) error {
	who, err := user.GetExecUserPath(r.User, &user.ExecUser{Home: "/"}, "/etc/passwd", "/etc/group")
	if err != nil {
		return fmt.Errorf("the image's user %q: %w", r.User, err)
	}
	credential := &syscall.Credential{Uid: uint32(who.Uid), Gid: uint32(who.Gid), Groups: []uint32{uint32(who.Gid)}}
	for _, group := range who.Sgids {
		if group != who.Gid {
			credential.Groups = append(credential.Groups, uint32(group))
		}
	}
	// The workload inherits the folder, since its user need not be allowed to enter it.
	if err := os.Chdir("/" + r.Dir); err != nil {
		return fmt.Errorf("the image's working directory: %w", err)
	}
	// Linux's own hard limit is 4096. Docker's service has these from systemd.
	if err := syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1024, Max: 512 << 10}); err != nil {
		return os.NewSyscallError("setrlimit", err)
	}
	output, drain, err := relayOutput()
	if err != nil {
		return fmt.Errorf("making the workload's output: %w", err)
	}
	defer drain()
	options.Hooks = append(options.Hooks, r.retireAlias)
	options.Adjust = func(cmd *exec.Cmd) {
		cmd.Stdin, cmd.Stdout, cmd.Stderr = nil, output, output
		cmd.Env = environment(r.Env, r.alias, who.Home)
		// In our process group, a script's `kill 0` would reach the agent and the probe.
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: credential, Setsid: true}
	}
	err = guestagent.Run(options)
	if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Op == "fork/exec" {
		return fmt.Errorf("%w%s", err, explainExec(failed))
	}
	if err == nil {
		err = errors.New("the workload exited with status 0, and must keep running to be cloned")
	}
	return err
}

// environment has Docker's defaults, and the image's variables over them. An entry without a value unsets its name.
func environment(image []string, hostname, home string) []string {
	all := []string{"PATH=" + defaultPath, "HOSTNAME=" + hostname}
	for _, variable := range image {
		name, _, hasValue := strings.Cut(variable, "=")
		all = slices.DeleteFunc(all, func(earlier string) bool { return strings.HasPrefix(earlier, name+"=") })
		if hasValue && variable != "HOME=" {
			all = append(all, variable)
		}
	}
	if !slices.ContainsFunc(all, func(variable string) bool { return strings.HasPrefix(variable, "HOME=") }) {
		all = append(all, "HOME="+home)
	}
	return all
}

// explainExec adds the causes that execve(2) does not name.
func explainExec(failed *fs.PathError) string {
	switch _, absent := os.Stat(failed.Path); {
	case errors.Is(failed, unix.ENOENT) && absent == nil:
		return "; the file is there, so its interpreter is missing, or it is a script with CRLF line ends"
	case errors.Is(failed, unix.ENOEXEC):
		return "; it is not a program for " + arch.Title(runtime.GOARCH) + ", or a script that does not start with #!"
	}
	return ""
}
