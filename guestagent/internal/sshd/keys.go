// Package sshd gives a clone OpenSSH host keys of its own, and has a running sshd serve them. It replaces keys and
// signals processes as root, so only a guest's agent may use a Host.
package sshd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/internal/linux"
	"github.com/clonecheck/clonecheck/guestagent/internal/process"
)

const keepAdvice = "to let clones share their host keys, or to renew them in a hook, boot with clonecheck.ssh-keys=keep"

// Host is the guest's OpenSSH server. Plan is for the source, and Renew, Reload and AwaitReload, in that order, for each
// clone. They do nothing in a guest with no host key.
type Host struct {
	keys      []key
	notes     []string
	reloading []listener
}

// key is a private key's file, with the arguments of ssh-keygen for another of its kind.
type key struct{ path, kind, bits string }

// Plan finds the keys, and fails if a clone could not renew them.
func (h *Host) Plan(ctx context.Context) error {
	*h = Host{}
	own, contained, err := findListeners()
	if err != nil {
		return err
	}
	for _, pid := range contained {
		h.notes = append(h.notes, process.Describe(pid)+" is a container's or a user's, and keeps the source's SSH host keys")
	}
	if others, _ := filepath.Glob("/etc/dropbear/*_host_key"); len(others) > 0 {
		h.notes = append(h.notes, "the agent does not renew the host keys in /etc/dropbear: that takes a hook")
	}
	found := settings{includes: []string{"sshd_config"}}
	found.keys, _ = filepath.Glob(configDir + "/ssh_host_*_key")
	for _, server := range own {
		dir, _ := os.Readlink(process.File(server.pid, "cwd"))
		found.addOptions(dir, server.words)
	}
	found.readIncludes(configDir)
	if _, err := exec.LookPath(keygen()); err != nil && len(own) == 0 {
		if len(found.keys) > 0 {
			h.notes = append(h.notes, "there is no ssh-keygen to renew the SSH host keys with")
		}
		return nil
	}
	slices.Sort(found.keys)
	for _, path := range slices.Compact(found.keys) {
		// sshd passes over a key that is missing or empty.
		if info, err := os.Stat(path); filepath.IsAbs(path) && (errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0) {
			continue
		}
		described, err := describe(ctx, path)
		if err != nil {
			return fmt.Errorf("the SSH host key %s could not be renewed in a clone: %w; %s", path, err, keepAdvice)
		}
		h.keys = append(h.keys, described)
	}
	if found.certified {
		h.notes = append(h.notes, "sshd's HostCertificate is for the source's key: sign the new one in a hook")
	}
	return nil
}

// keygen is found also by an agent that an init has started with no PATH.
func keygen() string {
	if path, err := exec.LookPath("ssh-keygen"); err == nil {
		return path
	}
	return "/usr/bin/ssh-keygen"
}

func runKeygen(ctx context.Context, arguments ...string) (string, error) {
	output, err := exec.CommandContext(ctx, keygen(), arguments...).Output()
	if failure, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("ssh-keygen: %w: %s", errors.Join(context.Cause(ctx), err), strings.TrimSpace(string(failure.Stderr)))
	}
	return string(output), err
}

func describe(ctx context.Context, path string) (key, error) {
	if !filepath.IsAbs(path) {
		return key{}, errors.New("its path is relative")
	}
	if strings.HasSuffix(path, ".pub") {
		return key{}, errors.New("its private half is in an SSH agent")
	}
	// The output is "BITS FINGERPRINT COMMENT (TYPE)".
	output, err := runKeygen(ctx, "-l", "-f", path)
	if err != nil {
		return key{}, err
	}
	words := strings.Fields(output)
	if len(words) < 3 {
		return key{}, fmt.Errorf("ssh-keygen describes it as %q", output)
	}
	return key{path, strings.ToLower(strings.Trim(words[len(words)-1], "()")), words[0]}, nil
}

// Renew replaces each key, and returns what keeps its source's. It must follow the kernel's rekey.
func (h *Host) Renew(ctx context.Context, hostname string) (notes []string, err error) {
	if len(h.keys) > 0 {
		linux.FreeReserve()
	}
	for _, k := range h.keys {
		if err := k.renew(ctx, "/run/clonecheck", hostname); err != nil {
			return nil, fmt.Errorf("renewing the SSH host key %s: %w", k.path, err)
		}
	}
	return h.notes, nil
}

// renew writes in place, so that the files keep their owner, mode and label.
func (k key) renew(ctx context.Context, scratch, hostname string) error {
	dir, err := os.MkdirTemp(scratch, "ssh")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	made := filepath.Join(dir, "key")
	if _, err := runKeygen(ctx, "-q", "-t", k.kind, "-b", k.bits, "-N", "", "-C", "root@"+hostname, "-f", made); err != nil {
		return err
	}
	for _, suffix := range []string{"", ".pub"} {
		if _, err := os.Stat(k.path + suffix); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		content, err := os.ReadFile(made + suffix)
		if err == nil {
			err = linux.Replace(k.path+suffix, string(content))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
