// Package kernel finds a Linux kernel for guests and for the lab, and the modules that it needs.
package kernel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/internal/arch"
	"github.com/clonecheck/clonecheck/internal/cache"
)

// Kernel is a Linux kernel on this host.
type Kernel struct {
	Architecture string // a GOARCH
	Image        string // the file that was given or found, as an absolute path
	ELF          string // the uncompressed vmlinux, which boots much faster under emulation; on arm64, the uncompressed Image
	BzImage      string // "" if none is known
	Release      string // as uname -r prints it

	extracted []byte // the vmlinux, if ELF is ""
}

// Options steer Find.
type Options struct {
	// Architecture is a GOARCH. The default is this program's.
	Architecture string
	// Path is a vmlinux or bzImage, or one of the words "reference" and "distribution".
	Path string
	// Fetch allows downloading the distribution's kernel into the cache. It needs no root.
	Fetch bool
	// ReadOnly writes nothing, and so overrides Fetch. The kernel's ELF is "" if it is not yet extracted.
	ReadOnly bool
	// Progress, if set, is told of downloads and waits.
	Progress io.Writer
}

// otherKernel ends every message about a kernel that will not do.
func otherKernel(architecture string) string {
	kind := "an x86-64 vmlinux or bzImage"
	if arch.OrNative(architecture) == arch.ARM64 {
		kind = "an arm64 Image"
	}
	return "give --kernel " + kind + " with the needed drivers, or leave it out to have one found"
}

// Find returns the first of: the given path; the reference kernel beside the executable, then in
// the cache; a cached distribution kernel; a kernel in /boot that has the drivers; a download.
func Find(ctx context.Context, options Options) (*Kernel, error) {
	if options.Progress == nil {
		options.Progress = io.Discard
	}
	if options.Architecture = arch.OrNative(options.Architecture); options.Architecture == arch.ARM64 {
		return findARM64(ctx, options)
	}
	switch options.Path {
	case "distribution":
	case "", "reference":
		if path := referencePath(); path != "" {
			return open(ctx, path, options)
		}
		if options.Path == "reference" {
			return nil, errors.New("the reference kernel has not been built; run 'make kernel', or use --kernel distribution")
		}
	default:
		return open(ctx, options.Path, options)
	}

	for _, dir := range cache.Readable() {
		if images := imagesUnder(filepath.Join(dir, distributionDir)); len(images) > 0 {
			return open(ctx, images[0], options)
		}
	}
	found, reasons := firstSuitable(ctx, "/", options)
	if found != nil {
		return found, nil
	}
	if !options.Fetch || options.ReadOnly {
		return nil, errors.New(reasons + "no kernel is cached, and none that is installed is readable and has the needed drivers; " +
			"'clonecheck run' fetches one, 'make kernel' builds one, and --kernel names one")
	}
	fmt.Fprint(options.Progress, reasons)
	return fetch(ctx, pinnedKernel, options.Progress)
}

func referencePath() string {
	var paths []string
	if self, err := os.Executable(); err == nil {
		paths = append(paths, filepath.Join(filepath.Dir(self), "kernel", "vmlinux"))
	}
	for _, dir := range cache.Readable() {
		paths = append(paths, filepath.Join(dir, "reference", "vmlinux"))
	}
	if i := slices.IndexFunc(paths, exists); i >= 0 {
		return paths[i]
	}
	return ""
}

// imagesUnder lists the kernels of a root file system, the highest release first. Newer packages keep the image
// beside its modules.
func imagesUnder(root string) (images []string) {
	for _, pattern := range []string{"boot/vmlinuz-*", "usr/lib/modules/*/vmlinuz"} {
		// A folder that cannot be read offers no kernel.
		names, _ := fs.Glob(os.DirFS(root), pattern)
		slices.SortFunc(names, func(a, b string) int { return compareVersions(b, a) })
		for _, name := range names {
			images = append(images, filepath.Join(root, name))
		}
	}
	return images
}

// firstSuitable also returns a line for each kernel that it passed over.
func firstSuitable(ctx context.Context, root string, options Options) (found *Kernel, reasons string) {
	for _, image := range imagesUnder(root) {
		k, err := openSuitable(ctx, image, options)
		if err == nil {
			return k, reasons
		}
		reasons += fmt.Sprintf("Passed over: %s.\n", strings.TrimSuffix(err.Error(), "; "+otherKernel(options.Architecture)))
	}
	return nil, reasons
}

// openSuitable opens a kernel that nobody chose, so it must be known to serve guests and the lab.
func openSuitable(ctx context.Context, image string, options Options) (*Kernel, error) {
	k, err := open(ctx, image, options)
	if err != nil {
		return nil, err
	}
	if k.config() == nil {
		return nil, fmt.Errorf("the configuration of %s is unknown", image)
	}
	if _, err := k.Modules(slices.Concat(GuestDrivers, LabDrivers)...); err != nil {
		return nil, err
	}
	return k, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
