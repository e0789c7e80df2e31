// Package decompress undoes the compressions of kernels, modules and tar files.
package decompress

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/therootcompany/xz"
)

// maxModule is well above the largest module of any distribution.
const maxModule = 256 << 20

// largestWindow is twice what Linux compresses itself with.
const largestWindow = 256 << 20

// ErrUnknownFormat means that the data starts with the magic number of no supported compression.
var ErrUnknownFormat = errors.New("not compressed with gzip, xz, zstd, lz4 or bzip2")

// Reader decodes the first stream of data, which other bytes may follow.
func Reader(data []byte) (io.ReadCloser, error) { return decoder(data, bytes.NewReader(data), false) }

// Stream decodes a whole file, which a parallel compressor writes as several streams. After ErrUnknownFormat,
// nothing has been taken from a file that is a *bufio.Reader.
func Stream(file io.Reader) (io.ReadCloser, error) {
	source := bufio.NewReader(file)
	head, err := source.Peek(10)
	// A short file has no magic number.
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return decoder(head, source, true)
}

// decoder picks one by the magic number in head.
func decoder(head []byte, source io.Reader, multistream bool) (io.ReadCloser, error) {
	starts := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }
	switch {
	case starts("\x1f\x8b"):
		r, err := gzip.NewReader(source)
		if err != nil {
			return nil, err
		}
		r.Multistream(multistream)
		return r, nil
	case starts("\xfd7zXZ\x00"):
		// This decoder has the x86 branch filter that kernels are compressed with.
		r, err := xz.NewReader(source, largestWindow)
		if err != nil {
			return nil, err
		}
		r.Multistream(multistream)
		return io.NopCloser(r), nil
	// pzstd starts with a skippable frame (RFC 8878, section 3.1.2).
	case starts("\x28\xb5\x2f\xfd"), starts("\x50\x2a\x4d\x18"):
		r, err := zstd.NewReader(source, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(largestWindow))
		if err != nil {
			return nil, err
		}
		return r.IOReadCloser(), nil
	// Linux uses the legacy format, and the lz4 program writes frames.
	case starts("\x02\x21\x4c\x18"), starts("\x04\x22\x4d\x18"):
		return io.NopCloser(lz4.NewReader(source)), nil
	// A plain tar file may start with these letters, but not with the magic number of a block after them.
	case starts("BZh") && bytes.HasPrefix(head[min(len(head), 4):], []byte("1AY&SY")):
		return io.NopCloser(bzip2.NewReader(source)), nil
	}
	return nil, ErrUnknownFormat
}

// Bytes decompresses data, and fails if the result is longer than limit.
func Bytes(data []byte, limit int64) ([]byte, error) {
	r, err := Reader(data)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	plain, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(plain)) > limit {
		return nil, fmt.Errorf("it expands to more than %d bytes", limit)
	}
	return plain, nil
}

// Module reads a kernel module, compressed or not, and returns its ELF file.
func Module(path string) ([]byte, error) {
	const elfMagic = "\x7fELF"
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read a kernel module: %w", err)
	}
	if !bytes.HasPrefix(data, []byte(elfMagic)) {
		data, err = Bytes(data, maxModule)
	}
	if err == nil && !bytes.HasPrefix(data, []byte(elfMagic)) {
		err = errors.New("it holds no ELF file")
	}
	if err != nil {
		return nil, fmt.Errorf("the kernel module %s is damaged (%w); install the kernel again", path, err)
	}
	return data, nil
}
