package kernel

import (
	"bytes"
	"context"
	"crypto/sha256"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/clonecheck/clonecheck/internal/arch"
	"github.com/clonecheck/clonecheck/internal/cache"
	"github.com/clonecheck/clonecheck/internal/decompress"
	"github.com/clonecheck/clonecheck/internal/lazy"
)

// maxImage leaves room for a vmlinux with debug information.
const maxImage = 2 << 30

// Offsets in a bzImage, from the kernel's Documentation/arch/x86/boot.rst.
const (
	setupSectorsAt  = 0x1f1
	headerMagicAt   = 0x202
	protocolAt      = 0x206
	versionStringAt = 0x20e
	payloadOffsetAt = 0x248
	payloadLengthAt = 0x24c
	headerEnd       = 0x250
	sectorSize      = 512
)

// open checks the image at path, and extracts a bzImage's vmlinux into the cache.
func open(ctx context.Context, path string, options Options) (*Kernel, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	data, err := readImage(path, arch.AMD64)
	if err != nil {
		return nil, err
	}
	wrong := func(why error) error {
		return fmt.Errorf("%s is not an x86-64 Linux kernel (%w); %s", path, why, otherKernel(arch.AMD64))
	}

	k := &Kernel{Architecture: arch.AMD64, Image: path, ELF: path}
	if isBzImage(data) {
		k.BzImage = path
		if data, err = k.unpack(ctx, data, options, wrong); err != nil {
			return nil, err
		}
	}
	if k.Release, err = elfRelease(data); err != nil {
		return nil, wrong(err)
	}
	if k.BzImage == "" {
		sibling := filepath.Join(filepath.Dir(path), "bzImage")
		if data, err := readImage(sibling, arch.AMD64); err == nil && bzImageRelease(data) == k.Release {
			k.BzImage = sibling
		}
	}
	return k, nil
}

// unpack returns the vmlinux of a bzImage, and sets ELF to its place in the cache.
func (k *Kernel) unpack(ctx context.Context, bzImage []byte, options Options, wrong func(error) error) ([]byte, error) {
	checked := func() ([]byte, error) {
		vmlinux, err := extract(bzImage)
		if err == nil {
			_, err = elfRelease(vmlinux)
		}
		if err != nil {
			return nil, wrong(err)
		}
		return vmlinux, nil
	}
	sum := sha256.Sum256(bzImage)
	name := fmt.Sprintf("extracted-%x", sum[:12])
	if options.ReadOnly && cache.LookUp(name) == "" {
		vmlinux, err := checked()
		k.ELF, k.extracted = "", vmlinux
		return vmlinux, err
	}
	dir, err := cache.Fill(ctx, name, options.Progress, func(staging string) error {
		vmlinux, err := checked()
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(staging, "vmlinux"), vmlinux, 0o644)
	})
	if err != nil {
		return nil, err
	}
	k.ELF = filepath.Join(dir, "vmlinux")
	vmlinux, err := os.ReadFile(k.ELF)
	if err != nil {
		return nil, fmt.Errorf("the cache is damaged: %w; remove %s", err, dir)
	}
	return vmlinux, nil
}

// vmlinux returns the contents of ELF.
func (k *Kernel) vmlinux() ([]byte, error) {
	if k.ELF == "" {
		return k.extracted, nil
	}
	return os.ReadFile(k.ELF)
}

func readImage(path, architecture string) ([]byte, error) {
	info, err := os.Stat(path)
	var data []byte
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("the kernel %s does not exist; %s", path, otherKernel(architecture))
	case err != nil:
	case info.IsDir():
		return nil, fmt.Errorf("the kernel %s is a folder; give --kernel the vmlinux or bzImage file itself", path)
	case !info.Mode().IsRegular() || info.Size() > maxImage:
		return nil, fmt.Errorf("the kernel %s is not a regular file of at most 2 GiB; %s", path, otherKernel(architecture))
	default:
		data, err = os.ReadFile(path)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the kernel: %w; make it readable, or give --kernel a copy", err)
	}
	return data, nil
}

func isBzImage(data []byte) bool {
	return len(data) >= headerEnd && string(data[headerMagicAt:headerMagicAt+4]) == "HdrS"
}

func bzImageRelease(data []byte) string {
	if !isBzImage(data) {
		return ""
	}
	at := sectorSize + int(binary.LittleEndian.Uint16(data[versionStringAt:]))
	release, _, _ := bytes.Cut(data[min(at, len(data)):], []byte(" "))
	return string(release)
}

// extract returns the vmlinux inside a bzImage.
func extract(bzImage []byte) ([]byte, error) {
	if binary.LittleEndian.Uint16(bzImage[protocolAt:]) < 0x208 {
		return nil, errors.New("its boot protocol is older than 2.08")
	}
	sectors := int64(bzImage[setupSectorsAt])
	if sectors == 0 {
		sectors = 4
	}
	start := (sectors+1)*sectorSize + int64(binary.LittleEndian.Uint32(bzImage[payloadOffsetAt:]))
	end := start + int64(binary.LittleEndian.Uint32(bzImage[payloadLengthAt:]))
	if end > int64(len(bzImage)) || end-start < 4 {
		return nil, errors.New("it is cut short")
	}
	// The payload ends with its size when expanded. For gzip those bytes are part of the stream.
	size := int64(binary.LittleEndian.Uint32(bzImage[end-4:]))
	if !bytes.HasPrefix(bzImage[start:], []byte("\x1f\x8b")) {
		end -= 4
	}
	vmlinux, err := decompress.Bytes(bzImage[start:end], min(size, maxImage))
	if err != nil {
		return nil, fmt.Errorf("its payload: %w", err)
	}
	return vmlinux, nil
}

// banner admits only characters that are safe in a path, since the release names the module folder.
var banner = lazy.Regexp(`Linux version ([0-9]+\.[0-9]+[\w.+~-]*) \(`)

func elfRelease(data []byte) (string, error) {
	if !bytes.HasPrefix(data, []byte(elf.ELFMAG)) {
		return "", errors.New("it is neither an ELF file nor a bzImage")
	}
	file, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return "", fmt.Errorf("it is a damaged or cut ELF file: %w", err)
	}
	if file.Machine != elf.EM_X86_64 {
		return "", fmt.Errorf("it is built for %s", file.Machine)
	}
	const kernelText = 0xffffffff80000000
	inKernelSpace := false
	for _, segment := range file.Progs {
		if segment.Off > uint64(len(data)) || segment.Filesz > uint64(len(data))-segment.Off {
			return "", errors.New("it is cut short")
		}
		inKernelSpace = inKernelSpace || segment.Type == elf.PT_LOAD && segment.Vaddr >= kernelText
	}
	if !inKernelSpace {
		return "", errors.New("it is an ordinary program or library")
	}
	match := banner().FindSubmatch(data)
	if match == nil {
		return "", errors.New("it has no Linux version banner")
	}
	return string(match[1]), nil
}
