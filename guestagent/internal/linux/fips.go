package linux

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/prometheus/procfs"
)

// checkOrdinaryGenerator fails if processes may draw from another generator than the one that RNDRESEEDCRNG rekeys.
//
// In FIPS mode the kernels of RHEL and Amazon Linux serve getrandom and /dev/urandom from DRBGs of the crypto API
// (crypto_devrandom_rng in their crypto/rng.c). Some have one for each CPU, which user space cannot reseed. Mainline
// Linux never does so. A DRBG is made at the first draw, so the caller must have drawn.
func checkOrdinaryGenerator(proc string) error {
	mode, err := os.ReadFile(filepath.Join(proc, "sys/crypto/fips_enabled"))
	if errors.Is(err, fs.ErrNotExist) || string(mode) == "0\n" {
		return nil
	}
	if err == nil {
		err = findOtherGenerator(proc)
	}
	if err != nil {
		return fmt.Errorf("the kernel is in FIPS mode, where getrandom may come from a DRBG that no repair reseeds, "+
			"so clones could draw the same bytes (%w). Boot the guest without fips=1", err)
	}
	return nil
}

// findOtherGenerator looks for the known override by its name, and for any other by its DRBG.
func findOtherGenerator(proc string) error {
	symbols, err := os.ReadFile(filepath.Join(proc, "kallsyms"))
	switch {
	case err != nil:
		return err
	case bytes.Contains(symbols, []byte("extrng")):
		return errors.New("this kernel has the hook for that, random_register_extrng")
	case !bytes.Contains(symbols, []byte(" get_random_bytes\n")):
		return errors.New("/proc/kallsyms does not show which generator this kernel has")
	}
	files, err := procfs.NewFS(proc)
	if err != nil {
		return err
	}
	algorithms, err := files.Crypto()
	if err != nil {
		return err
	}
	for _, algorithm := range algorithms {
		// The registration holds one reference, and each instance another.
		if algorithm.Name == "stdrng" && (algorithm.Refcnt == nil || *algorithm.Refcnt > 1) {
			return fmt.Errorf("/proc/crypto shows %s in use", algorithm.Driver)
		}
	}
	return nil
}
