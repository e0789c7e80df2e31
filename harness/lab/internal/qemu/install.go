package qemu

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/internal/apt"
	"github.com/clonecheck/clonecheck/internal/arch"
	"github.com/clonecheck/clonecheck/internal/cache"
	"github.com/clonecheck/clonecheck/internal/lazy"
)

// install is a qemu-system program.
type install struct {
	program, debianPackage string
	// root is the folder that the package was unpacked into, or empty for the program on PATH.
	root string
}

func (i install) command(args ...string) *exec.Cmd {
	if i.root == "" {
		return exec.Command(i.program, args...)
	}
	usr := filepath.Join(i.root, "usr")
	// Firmware that the system had already was not downloaded, so its folders come last.
	for _, dir := range []string{usr + "/share/qemu", usr + "/share/seabios", "/usr/share/qemu", "/usr/share/seabios"} {
		args = append(args, "-L", dir)
	}
	cmd := exec.Command(filepath.Join(usr, "bin", i.program), args...)
	libraries := usr + map[string]string{arch.AMD64: "/lib/x86_64-linux-gnu", arch.ARM64: "/lib/aarch64-linux-gnu"}[runtime.GOARCH]
	cmd.Env = append(os.Environ(), "LD_LIBRARY_PATH="+libraries+":"+i.root+strings.TrimPrefix(libraries, usr), "QEMU_MODULE_DIR="+libraries+"/qemu")
	return cmd
}

const fetchTimeout = 30 * time.Minute

// soundVersion is the first major version that is known to be free of platform.DropsInterruptShadow and
// platform.HidesXSAVE.
const soundVersion = 10

var qemuVersion = lazy.Regexp(`version (\d+)\.`)

// major returns QEMU's major version, or zero if it does not run.
func (i install) major() (major int) {
	text, _ := i.command("--version").Output()
	if found := qemuVersion().FindSubmatch(text); found != nil {
		major, _ = strconv.Atoi(string(found[1]))
	}
	return major
}

// sound returns i, unless it is old and Debian 12's backports have a newer one, which is unpacked into the cache.
func (i install) sound(ctx context.Context, progress io.Writer) install {
	if major := i.major(); major == 0 || major >= soundVersion {
		return i
	}
	newer, err := i.cachedBackport(ctx, progress)
	if err != nil {
		fmt.Fprintf(progress, "warning: on a QEMU before %d, a guest in the lab may stall or lack XSAVE. Put a newer one first on PATH; %v.\n",
			soundVersion, err)
		return i
	}
	return newer
}

func (i install) cachedBackport(ctx context.Context, progress io.Writer) (_ install, err error) {
	const release = "bookworm"
	if apt.Debian() != release {
		return i, errors.New("clonecheck can fetch one only on Debian 12")
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	i.root, err = cache.Fill(ctx, "lab-qemu", progress, func(staging string) error {
		fmt.Fprintf(progress, "The installed QEMU is too old for the lab. Downloading a newer one from %s-backports into %s; nothing is installed.\n",
			release, cache.Location())
		return install{i.program, i.debianPackage, staging}.fetchBackport(ctx, release)
	})
	if err != nil {
		return i, fmt.Errorf("the download failed: %w", err)
	}
	if i.major() < soundVersion {
		return i, fmt.Errorf("the one in %s no longer runs, so remove that folder", i.root)
	}
	return i, nil
}

func (i install) fetchBackport(ctx context.Context, release string) error {
	err := i.unpack(ctx, release, runtime.GOARCH)
	if err == nil && i.major() < soundVersion {
		err = errors.New("the backports have no QEMU that is new enough and runs here")
	}
	return err
}

// unpack gets the package, and the libraries that the system lacks or has in too old a version.
func (i install) unpack(ctx context.Context, release, architecture string) error {
	archive, err := apt.New(i.root)
	if err == nil {
		err = archive.UseBackports(ctx, release)
	}
	if err == nil && architecture != runtime.GOARCH {
		err = archive.UseArchitecture(architecture)
	}
	if err == nil {
		err = archive.Update(ctx)
	}
	if err != nil {
		return err
	}
	return archive.Unpack(ctx, "install", "--download-only", "--yes", "--no-install-recommends", "--target-release", release+"-backports", i.debianPackage)
}
