package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"github.com/clonecheck/clonecheck/internal/apt"
	"github.com/clonecheck/clonecheck/internal/cache"
)

// Emulator is a QEMU for the lab. The zero value is the one on PATH.
type Emulator struct {
	// root is the folder that its packages were unpacked into.
	root string
}

func (e Emulator) command(args []string) *exec.Cmd {
	if e.root == "" {
		return exec.Command(qemuProgram, args...)
	}
	usr := filepath.Join(e.root, "usr")
	// Firmware that the system had already was not downloaded, so its folders come last.
	for _, dir := range []string{usr + "/share/qemu", usr + "/share/seabios", "/usr/share/qemu", "/usr/share/seabios"} {
		args = append(args, "-L", dir)
	}
	cmd := exec.Command(filepath.Join(usr, "bin", qemuProgram), args...)
	libraries := usr + "/lib/x86_64-linux-gnu"
	cmd.Env = append(os.Environ(), "LD_LIBRARY_PATH="+libraries, "QEMU_MODULE_DIR="+libraries+"/qemu")
	return cmd
}

// withXSAVE is the first major version that is known to show a guest's XSETBV to KVM. Without that, Linux finds
// XSAVE broken and turns it off, unless the VMM has set XCR0 beforehand.
const withXSAVE = 10

var qemuVersion = regexp.MustCompile(`version (\d+)\.`)

// major returns the emulator's major version, or zero if it does not run.
func (e Emulator) major() (major int) {
	text, _ := e.command([]string{"--version"}).Output()
	if found := qemuVersion.FindSubmatch(text); found != nil {
		major, _ = strconv.Atoi(string(found[1]))
	}
	return major
}

// EmulatorWithXSAVE returns a QEMU on which every VMM's guests have XSAVE. Debian 12 has one only in its backports,
// which is unpacked into the cache. Elsewhere, or if that fails, it returns the one on PATH, and the cases that need
// XSAVE say so if they lack it.
func EmulatorWithXSAVE(ctx context.Context, progress io.Writer) Emulator {
	const release, fetchTimeout = "bookworm", 30 * time.Minute
	system, _ := os.ReadFile("/etc/os-release")
	if installed := (Emulator{}).major(); installed == 0 || installed >= withXSAVE ||
		!bytes.Contains(system, []byte("VERSION_CODENAME="+release+"\n")) || apt.Missing() != "" {
		return Emulator{}
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	root, err := cache.Fill(ctx, "lab-qemu", progress, func(staging string) error {
		fmt.Fprintf(progress, "The installed QEMU hides XSAVE from guests in the lab. Downloading a newer one from %s-backports into %s; nothing is installed.\n",
			release, cache.Location())
		return fetchBackport(ctx, release, staging)
	})
	if err == nil && (Emulator{root}).major() < withXSAVE {
		err = fmt.Errorf("the one in %s no longer runs; remove that folder", root)
	}
	if err != nil {
		fmt.Fprintf(progress, "warning: the lab uses the installed QEMU, so CPU-1 may be unavailable: %v\n", err)
		return Emulator{}
	}
	return Emulator{root}
}

func fetchBackport(ctx context.Context, release, root string) error {
	archive, err := apt.New(root)
	if err == nil {
		err = archive.UseBackports(ctx, release)
	}
	if err == nil {
		err = archive.Update(ctx)
	}
	if err == nil {
		// This gets the libraries too that the system lacks, or has in too old a version.
		err = archive.Unpack(ctx, "install", "--download-only", "--yes", "--no-install-recommends", "--target-release", release+"-backports", "qemu-system-x86")
	}
	if err == nil && (Emulator{root}).major() < withXSAVE {
		err = errors.New("the backports have no QEMU that is new enough and runs here")
	}
	return err
}
