// Package apt unpacks Debian packages into a folder. apt keeps its state there too, so it needs no privilege and
// leaves the system's alone, and still checks the archive's signatures.
package apt

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// Missing returns a tool that is needed and is not on PATH, or nothing.
func Missing() string {
	for _, tool := range []string{"apt-get", "apt-cache", "dpkg-deb"} {
		if _, err := exec.LookPath(tool); err != nil {
			return tool
		}
	}
	return ""
}

// Archive is the system's package sources, with lists of its own.
type Archive struct {
	root, work, settings string
}

// New prepares to unpack into root.
func New(root string) (*Archive, error) {
	a := &Archive{root: root, work: filepath.Join(root, "apt")}
	if err := errors.Join(os.MkdirAll(filepath.Join(a.work, "lists", "partial"), 0o755), os.Mkdir(filepath.Join(a.work, "partial"), 0o755)); err != nil {
		return nil, err
	}
	// This file is read after the system's, whose update hooks would touch the system's state.
	return a, a.configure(fmt.Sprintf(`Dir::State::Lists "%[1]s/lists"; Dir::Cache "%[1]s"; Dir::Cache::Archives "%[1]s";
Acquire::Languages "none"; Acquire::Retries "2"; APT::Sandbox::User "root"; Debug::NoLocking "true";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
`, a.work))
}

func (a *Archive) configure(settings string) error {
	a.settings += settings
	return os.WriteFile(filepath.Join(a.work, "apt.conf"), []byte(a.settings), 0o644)
}

// Debian returns the code name of the system's release, or nothing if it is not Debian or lacks apt.
func Debian() string {
	system, _ := os.ReadFile("/etc/os-release")
	_, rest, _ := strings.Cut("\n"+string(system), "\nVERSION_CODENAME=")
	if !strings.Contains("\n"+string(system), "\nID=debian\n") || Missing() != "" {
		return ""
	}
	release, _, _ := strings.Cut(rest, "\n")
	return release
}

// UseArchitecture has apt see an empty system of another architecture, so that it downloads every dependency. It comes before Update.
func (a *Archive) UseArchitecture(architecture string) error {
	return errors.Join(os.WriteFile(filepath.Join(a.work, "status"), nil, 0o644), a.configure(fmt.Sprintf(`#clear APT::Architectures;
APT::Architecture "%[1]s"; APT::Architectures { "%[1]s"; }; Dir::State::status "%[2]s/status"; pkgCacheGen::Essential "none";
`, architecture, a.work)))
}

// UseBackports replaces the sources by a Debian release and its backports, from the mirror that the system has for
// that release. It comes before Update.
func (a *Archive) UseBackports(ctx context.Context, release string) error {
	mirrors, err := a.Run(ctx, "apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)", "Release: "+release, "Component: main")
	if err != nil {
		return err
	}
	mirror, _, _ := strings.Cut(mirrors, "\n")
	if mirror == "" {
		return fmt.Errorf("apt has no source for Debian's %s", release)
	}
	list := filepath.Join(a.work, "sources.list")
	const source = "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] %s %s main\n"
	return errors.Join(
		os.WriteFile(list, fmt.Appendf(nil, source+source, mirror, release, mirror, release+"-backports"), 0o644),
		a.configure(fmt.Sprintf("Dir::Etc::SourceList \"%s\"; Dir::Etc::SourceParts \"-\";\n", list)))
}

// Update reads the package lists.
func (a *Archive) Update(ctx context.Context) error {
	_, err := a.Run(ctx, "apt-get", "-qq", "update", "--error-on=any")
	return err
}

// Unpack runs apt-get with arguments that download packages, and extracts those. The Archive is then used up.
func (a *Archive) Unpack(ctx context.Context, args ...string) error {
	if _, err := a.Run(ctx, "apt-get", append([]string{"-qq"}, args...)...); err != nil {
		return err
	}
	entries, err := os.ReadDir(a.work)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".deb" {
			if _, err := a.run(ctx, "dpkg-deb", "--extract", entry.Name(), a.root); err != nil {
				return err
			}
		}
	}
	return os.RemoveAll(a.work)
}

// Run runs apt-get or apt-cache, and returns its output.
func (a *Archive) Run(ctx context.Context, tool string, args ...string) (string, error) {
	return a.run(ctx, tool, append([]string{"-c", "apt.conf"}, args...)...)
}

func (a *Archive) run(ctx context.Context, tool string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, tool, args...)
	cmd.Dir = a.work
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	cmd.WaitDelay = 5 * time.Second
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		complaint, _, _ := bytes.Cut(bytes.TrimSpace(exit.Stderr), []byte("\n"))
		return "", fmt.Errorf("%s: %w: %s", tool, cmp.Or(ctx.Err(), err), complaint)
	}
	return string(out), err
}
