package lab

import (
	"context"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"github.com/clonecheck/clonecheck/harness/lab/internal/qemu"
	"github.com/clonecheck/clonecheck/internal/arch"
)

func init() {
	// Only a lab's init looks an emulator up by name, and that has the lab's architecture.
	name := "qemu"
	if runtime.GOARCH != arch.ARM64 {
		name = "qemu-arm64"
	}
	emulators[name] = qemu.NewARM()
}

// Architecture returns the GOARCH of a value of --lab-host. For the empty one, that is this program's.
func Architecture(host string) string {
	if host == ARM64 {
		return arch.ARM64
	}
	return runtime.GOARCH
}

// FindTwin returns the arm64 build of this program, which lies beside it.
func FindTwin() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	twin := filepath.Join(filepath.Dir(self), "clonecheck-arm64")
	file, err := elf.Open(twin)
	if err == nil {
		defer file.Close()
		if file.Machine == elf.EM_AARCH64 {
			return twin, nil
		}
		err = fmt.Errorf("it is built for %s", file.Machine)
	}
	return "", fmt.Errorf("the arm64 lab needs this program's arm64 build as %s (%w); %s", twin, err, HowToGetTwin)
}

// HowToGetTwin ends a message about a twin that will not do.
const HowToGetTwin = "'make twin' builds it in a checkout, and a release's archive has it. " +
	"After 'go install', repeat that with GOARCH=arm64, and copy bin/linux_arm64/clonecheck from your GOPATH"

// FetchRoot returns the folder for initramfs.Foreign.Root, which it may first download into the cache. It has QEMU in usr/bin.
func FetchRoot(ctx context.Context, progress io.Writer) (string, error) {
	return qemu.NewARM().FetchRoot(ctx, progress)
}
