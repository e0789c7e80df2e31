package lab

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/lab/internal/emulator"
	"github.com/clonecheck/clonecheck/harness/platform"
)

// idleMark is what the lab's init writes to its console when it is ready for another caller.
const idleMark = "lab: the caller has gone"

// Digest covers all that a lab is made of: its settings, its kernel, its files and this host's present boot.
func (config Config) Digest() ([]byte, error) {
	hash := sha256.New()
	fmt.Fprintf(hash, "%#v %q %q %d %q", config.Emulator, config.CPU, config.Cmdline, config.MemoryMiB, config.Disk)
	for _, path := range []string{"/proc/sys/kernel/random/boot_id", config.Kernel.ELF} {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		_, err = io.Copy(hash, file)
		if err := errors.Join(err, file.Close()); err != nil {
			return nil, err
		}
	}
	image, err := config.image(platform.Platform{})
	if err == nil {
		err = image.Stream(hash)
	}
	return hash.Sum(nil), err
}

// Save is Close, but first writes the lab to a file for Config.Checkpoint. Of its commands, only one with Keep lives on.
func (l *Lab) Save(ctx context.Context, path string) error {
	defer l.Close()
	saver, saves := l.process.(emulator.Saver)
	if !saves {
		return errors.ErrUnsupported
	}
	ctx, cancel := l.WithTimeout(ctx, 30*time.Second, nil)
	defer cancel()
	err := closed()
	l.stopOnce.Do(func() {
		defer l.end(closed)
		_ = l.session.Close()
		for ctx.Err() == nil && !bytes.Contains(l.console.Bytes(), []byte(idleMark)) {
			time.Sleep(5 * time.Millisecond)
		}
		if err = context.Cause(ctx); err == nil {
			err = saver.Save(ctx, path)
		}
	})
	return err
}

// reseed runs in the lab's init. Labs from one checkpoint are clones too, and must not draw the same seeds for their guests.
func reseed(seed string) error {
	random, err := os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer random.Close()
	if _, err := random.WriteString(seed); err != nil {
		return err
	}
	// ENODATA comes from a generator that has yet to take its first seed.
	if err := unix.IoctlSetInt(int(random.Fd()), unix.RNDRESEEDCRNG, 0); !errors.Is(err, unix.ENODATA) {
		return err
	}
	return nil
}
