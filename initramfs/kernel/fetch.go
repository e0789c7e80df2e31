package kernel

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/internal/apt"
	"github.com/clonecheck/clonecheck/internal/cache"
	"github.com/clonecheck/clonecheck/internal/lazy"
)

// distributionDir is the cache's folder for the unpacked kernel package.
const distributionDir = "distribution"

const fetchTimeout = 30 * time.Minute

// metapackages each depend on a current kernel. The first that apt knows is used: Debian 12's
// default cloud kernel has no generation ID driver, so its 6.12 comes before it.
var metapackages = []string{
	"linux-image-6.12-cloud-amd64",
	"linux-image-cloud-amd64",
	"linux-image-generic-hwe-22.04",
	"linux-image-generic",
}

// kernelPackage matches the packages of one release: image and modules, which Ubuntu keeps apart.
var kernelPackage = lazy.Regexp(`(?m)^\s*(?:Pre)?Depends: (linux-(?:image|binary|base|modules|modules-extra)-[0-9]+\.[0-9]+\.[0-9]+\S*)$`)

const withoutFetch = "run 'make kernel' to build one, or give --kernel a vmlinux or bzImage with CONFIG_VMGENID and virtio vsock"

// fetch prefers apt's kernel, which is current, to the pinned one.
func fetch(ctx context.Context, pinned pinnedPackage, progress io.Writer) (*Kernel, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	fill := func(unpack func(ctx context.Context, root string, progress io.Writer) error) (string, error) {
		return cache.Fill(ctx, distributionDir, progress, func(root string) error {
			if err := unpack(ctx, root, progress); err != nil {
				return err
			}
			if found, reasons := firstSuitable(ctx, root, Options{Progress: progress}); found == nil {
				return fmt.Errorf("the download holds no suitable kernel\n%s", reasons)
			}
			return nil
		})
	}
	var dir string
	var err error
	if apt.Missing() == "" {
		if dir, err = fill(unpackWithApt); err != nil && ctx.Err() == nil {
			fmt.Fprintf(progress, "apt gave no kernel: %v\n", err)
		}
	}
	if (dir == "" || err != nil) && ctx.Err() == nil {
		dir, err = fill(pinned.unpack)
	}
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, fmt.Errorf("fetch a kernel: %w; try again, %s", err, withoutFetch)
	}
	images := imagesUnder(dir)
	if len(images) == 0 {
		return nil, fmt.Errorf("the cache is damaged: %s holds no kernel; remove it", dir)
	}
	return open(ctx, images[0], Options{Progress: progress})
}

// unpackWithApt unpacks the distribution's kernel packages into root.
func unpackWithApt(ctx context.Context, root string, progress io.Writer) error {
	archive, err := apt.New(root)
	if err != nil {
		return err
	}
	fmt.Fprintln(progress, "No suitable kernel is at hand. Reading apt's package lists to fetch one; nothing is installed.")
	// One unreachable source fails the update, and matters only if no kernel is then on offer.
	updateErr := archive.Update(ctx)
	packages := choosePackages(func(name string) string {
		// apt-cache fails for a name that it does not know, which has no dependencies.
		depends, _ := archive.Run(ctx, "apt-cache", "depends", name)
		return depends
	})
	if len(packages) == 0 {
		return cmp.Or(ctx.Err(), updateErr, fmt.Errorf("apt offers none of %s", strings.Join(metapackages, ", ")))
	}
	fmt.Fprintf(progress, "Downloading %s into %s.\n", strings.Join(packages, ", "), cache.Location())
	return archive.Unpack(ctx, append([]string{"download"}, packages...)...)
}

// choosePackages follows the first known metapackage to the packages that hold files.
func choosePackages(dependsOf func(name string) string) []string {
	for _, meta := range metapackages {
		names := []string{meta}
		for i := 0; i < len(names); i++ {
			for _, match := range kernelPackage().FindAllStringSubmatch(dependsOf(names[i]), -1) {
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

var number = lazy.Regexp(`[0-9]+`)

// compareVersions orders names by the numbers in them, so that 6.12 comes after 6.9.
func compareVersions(a, b string) int {
	return slices.CompareFunc(number().FindAllString(a, -1), number().FindAllString(b, -1), func(x, y string) int {
		m, _ := strconv.Atoi(x)
		n, _ := strconv.Atoi(y)
		return cmp.Compare(m, n)
	})
}
