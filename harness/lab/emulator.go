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
	"strconv"
	"time"

	"github.com/clonecheck/clonecheck/internal/apt"
	"github.com/clonecheck/clonecheck/internal/cache"
	"github.com/clonecheck/clonecheck/internal/lazy"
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

// soundVersion is the first major version that is known to be free of two faults. An older QEMU drops the interrupt
// shadow when it enters a guest, so an idle VP can miss its wake-up and sleep until its next timer. It also hides a
// guest's XSETBV from KVM, so Linux turns XSAVE off unless the VMM has set XCR0 beforehand.
const soundVersion = 10

var qemuVersion = lazy.Regexp(`version (\d+)\.`)

// major returns the emulator's major version, or zero if it does not run.
func (e Emulator) major() (major int) {
	text, _ := e.command([]string{"--version"}).Output()
	if found := qemuVersion().FindSubmatch(text); found != nil {
		major, _ = strconv.Atoi(string(found[1]))
	}
	return major
}

// Old says whether the emulator runs, and may have the faults that soundVersion is free of.
func (e Emulator) Old() bool {
	major := e.major()
	return major > 0 && major < soundVersion
}

// FindEmulator returns the QEMU on PATH, unless it is old and a newer one can be had. Debian 12 has one in its
// backports, which is unpacked into the cache.
func FindEmulator(ctx context.Context, progress io.Writer) Emulator {
	if !(Emulator{}).Old() {
		return Emulator{}
	}
	newer, err := cachedBackport(ctx, progress)
	if err != nil {
		fmt.Fprintf(progress, "warning: on a QEMU before %d, a guest in the lab may stall or lack XSAVE. Put a newer one first on PATH; %v.\n",
			soundVersion, err)
	}
	return newer
}

func cachedBackport(ctx context.Context, progress io.Writer) (Emulator, error) {
	const release, fetchTimeout = "bookworm", 30 * time.Minute
	system, _ := os.ReadFile("/etc/os-release")
	if !bytes.Contains(system, []byte("VERSION_CODENAME="+release+"\n")) || apt.Missing() != "" {
		return Emulator{}, errors.New("clonecheck can fetch one only on Debian 12")
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	root, err := cache.Fill(ctx, "lab-qemu", progress, func(staging string) error {
		fmt.Fprintf(progress, "The installed QEMU is too old for the lab. Downloading a newer one from %s-backports into %s; nothing is installed.\n",
			release, cache.Location())
		return fetchBackport(ctx, release, staging)
	})
	if err != nil {
		return Emulator{}, fmt.Errorf("the download failed: %w", err)
	}
	if (Emulator{root}).major() < soundVersion {
		return Emulator{}, fmt.Errorf("the one in %s no longer runs, so remove that folder", root)
	}
	return Emulator{root}, nil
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
	if err == nil && (Emulator{root}).major() < soundVersion {
		err = errors.New("the backports have no QEMU that is new enough and runs here")
	}
	return err
}
