package kernel

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// distributionDir is the cache's folder for the unpacked kernel package.
const distributionDir = "distribution"

const fetchTimeout = 30 * time.Minute

// metapackages each depend on a current kernel. The first that apt knows is used: Debian 12's
// default kernel has no generation ID driver, so its 6.12 comes before it.
var metapackages = []string{
	"linux-image-6.12-cloud-amd64",
	"linux-image-cloud-amd64",
	"linux-image-generic-hwe-22.04",
	"linux-image-generic",
}

// kernelPackage matches the packages of one release: image and modules, which Ubuntu keeps apart.
var kernelPackage = regexp.MustCompile(`(?m)^\s*(?:Pre)?Depends: (linux-(?:image|binary|base|modules|modules-extra)-[0-9]+\.[0-9]+\.[0-9]+\S*)$`)

const withoutFetch = "run 'make kernel' to build one, or give --kernel a vmlinux or bzImage with CONFIG_VMGENID and virtio vsock"

func fetch(ctx context.Context, progress io.Writer) (*Kernel, error) {
	for _, tool := range []string{"apt-get", "apt-cache", "dpkg-deb"} {
		if _, err := exec.LookPath(tool); err != nil {
			return nil, fmt.Errorf("found no kernel with the needed drivers, and cannot fetch one without %s; %s", tool, withoutFetch)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	dir, err := cached(ctx, distributionDir, progress, func(staging string) error {
		return download(ctx, staging, progress)
	})
	if err != nil {
		return nil, fmt.Errorf("fetch the distribution's kernel: %w; try again, %s", err, withoutFetch)
	}
	images := imagesIn(filepath.Join(dir, "boot"))
	if len(images) == 0 {
		return nil, fmt.Errorf("the cache is damaged: %s holds no kernel; remove it", dir)
	}
	return open(ctx, images[0], Options{Progress: progress})
}

// download unpacks the kernel's packages into root. apt keeps its lists there too, so it needs no
// privilege and leaves the system's alone, and still checks the archive's signatures.
func download(ctx context.Context, root string, progress io.Writer) error {
	work := filepath.Join(root, "apt")
	if err := os.MkdirAll(filepath.Join(work, "lists", "partial"), 0o755); err != nil {
		return err
	}
	// This file is read after the system's, whose update hooks would touch the system's state.
	settings := fmt.Sprintf(`Dir::State::Lists "%[1]s/lists"; Dir::Cache "%[1]s";
Acquire::Languages "none"; Acquire::Retries "2"; APT::Sandbox::User "root";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
`, work)
	if err := os.WriteFile(filepath.Join(work, "apt.conf"), []byte(settings), 0o644); err != nil {
		return err
	}
	apt := func(tool string, args ...string) (string, error) {
		return runTool(ctx, work, tool, append([]string{"-c", "apt.conf"}, args...)...)
	}

	fmt.Fprintln(progress, "No suitable kernel is at hand. Reading apt's package lists to fetch one; nothing is installed.")
	// One unreachable source fails the update, and matters only if no kernel is then on offer.
	_, updateErr := apt("apt-get", "-qq", "update", "--error-on=any")
	packages := choosePackages(func(name string) string {
		// apt-cache fails for a name that it does not know, which has no dependencies.
		depends, _ := apt("apt-cache", "depends", name)
		return depends
	})
	if len(packages) == 0 {
		return cmp.Or(ctx.Err(), updateErr, fmt.Errorf("apt offers none of %s", strings.Join(metapackages, ", ")))
	}
	fmt.Fprintf(progress, "Downloading %s into %s.\n", strings.Join(packages, ", "), CacheLocation())
	if _, err := apt("apt-get", append([]string{"-qq", "download"}, packages...)...); err != nil {
		return err
	}
	entries, err := os.ReadDir(work)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".deb" {
			if _, err := runTool(ctx, work, "dpkg-deb", "--extract", entry.Name(), root); err != nil {
				return err
			}
		}
	}
	images := imagesIn(filepath.Join(root, "boot"))
	if len(images) == 0 {
		return fmt.Errorf("%s holds no boot/vmlinuz", packages[0])
	}
	if _, err := openSuitable(ctx, images[0], Options{Progress: progress}); err != nil {
		return err
	}
	return os.RemoveAll(work)
}

// choosePackages follows the first known metapackage to the packages that hold files.
func choosePackages(dependsOf func(name string) string) []string {
	for _, meta := range metapackages {
		names := []string{meta}
		for i := 0; i < len(names); i++ {
			for _, match := range kernelPackage.FindAllStringSubmatch(dependsOf(names[i]), -1) {
				if !slices.Contains(names, match[1]) {
					names = append(names, match[1])
				}
			}
		}
		if len(names) > 1 {
			return names[1:]
		}
	}
	return nil
}

func runTool(ctx context.Context, dir, tool string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, tool, args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	cmd.WaitDelay = 5 * time.Second
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		complaint, _, _ := bytes.Cut(bytes.TrimSpace(exit.Stderr), []byte("\n"))
		return "", fmt.Errorf("%s: %w: %s", tool, cmp.Or(ctx.Err(), err), complaint)
	}
	return string(out), err
}

var number = regexp.MustCompile(`[0-9]+`)

// compareVersions orders names by the numbers in them, so that 6.12 comes after 6.9.
func compareVersions(a, b string) int {
	return slices.CompareFunc(number.FindAllString(a, -1), number.FindAllString(b, -1), func(x, y string) int {
		m, _ := strconv.Atoi(x)
		n, _ := strconv.Atoi(y)
		return cmp.Compare(m, n)
	})
}
