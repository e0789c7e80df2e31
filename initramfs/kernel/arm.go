package kernel

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/clonecheck/clonecheck/internal/arch"
	"github.com/clonecheck/clonecheck/internal/cache"
)

const arm64Dir = distributionDir + "-arm64"

// pinnedARM64 is pinnedKernel for arm64.
var pinnedARM64 = pinnedPackage{
	URLs: []string{
		"http://deb.debian.org/debian/pool/main/l/linux-signed-arm64/linux-image-6.12.117+deb13-cloud-arm64_6.12.117-1_arm64.deb",
		"https://snapshot.debian.org/file/9896a45ce46734ff125c4f4fad7ea50531288462",
	},
	Size:   28391960,
	SHA256: "cc33e288505c3271539beab498aeb4f25e27b8f7c0c49ddb6c506b6d3c50c22f",
}

// findARM64 returns the given kernel, or else Debian's.
func findARM64(ctx context.Context, options Options) (_ *Kernel, err error) {
	switch options.Path {
	case "", "distribution":
	case "reference":
		return nil, errors.New("the reference kernel is for x86-64; " + otherKernel(arch.ARM64))
	default:
		return openARM64(options.Path)
	}
	dir := cache.LookUp(arm64Dir)
	if dir == "" {
		if !options.Fetch || options.ReadOnly {
			return nil, errors.New("no arm64 kernel is cached; 'clonecheck run' fetches one, and --kernel names one")
		}
		ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
		defer cancel()
		dir, err = cache.Fill(ctx, arm64Dir, options.Progress, func(root string) error { return pinnedARM64.unpack(ctx, root, options.Progress) })
		if err != nil {
			return nil, fmt.Errorf("fetch an arm64 kernel: %w; try again, or give --kernel an arm64 Image", err)
		}
	}
	images := imagesUnder(dir)
	if len(images) == 0 {
		return nil, fmt.Errorf("the cache is damaged: %s holds no kernel; remove it", dir)
	}
	return openARM64(images[0])
}

// openARM64 takes an uncompressed Image, the only form that every VMM boots. See https://docs.kernel.org/arch/arm64/booting.html.
func openARM64(path string) (*Kernel, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	data, err := readImage(path, arch.ARM64)
	if err != nil {
		return nil, err
	}
	const magicAt, magic = 56, "ARM\x64"
	match := banner().FindSubmatch(data)
	if len(data) < magicAt+len(magic) || string(data[magicAt:magicAt+len(magic)]) != magic || match == nil {
		return nil, fmt.Errorf("%s is not the uncompressed Image of an arm64 Linux kernel; %s", path, otherKernel(arch.ARM64))
	}
	return &Kernel{Architecture: arch.ARM64, Image: path, ELF: path, Release: string(match[1])}, nil
}
