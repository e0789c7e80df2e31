package linux

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAFIPSKernelPassesOnlyOnEvidenceOfTheOrdinaryGenerator(t *testing.T) {
	const mainline = "0000000000000000 T get_random_bytes\n0000000000000000 T crypto_get_default_rng\n"
	const vendor = mainline + "0000000000000000 T random_register_extrng\n"
	drbg := func(references int) string {
		return fmt.Sprintf("name         : sha512\ndriver       : sha512-generic\nrefcnt       : 5\ntype         : shash\n\n"+
			"name         : stdrng\ndriver       : drbg_nopr_hmac_sha512\nrefcnt       : %d\nfips         : yes\ntype         : rng\n\n", references)
	}
	for name, test := range map[string]struct{ mode, symbols, crypto, cause string }{
		"no FIPS mode in the kernel": {"", vendor, drbg(2), ""},
		"FIPS mode is off":           {"0\n", vendor, drbg(2), ""},
		"mainline":                   {"1\n", mainline, drbg(1), ""},
		"RHEL or Amazon Linux":       {"1\n", vendor, drbg(1), "random_register_extrng"},
		"an unknown override":        {"1\n", mainline, drbg(2), "drbg_nopr_hmac_sha512 in use"},
		"no symbols":                 {"1\n", "", drbg(1), "kallsyms"},
		"hidden symbols":             {"1\n", "\n", drbg(1), "kallsyms"},
		"no list of algorithms":      {"1\n", mainline, "", "crypto"},
	} {
		proc := t.TempDir()
		require.NoError(t, os.MkdirAll(filepath.Join(proc, "sys/crypto"), 0o755))
		for path, content := range map[string]string{"sys/crypto/fips_enabled": test.mode, "kallsyms": test.symbols, "crypto": test.crypto} {
			if content != "" {
				require.NoError(t, os.WriteFile(filepath.Join(proc, path), []byte(content), 0o644))
			}
		}
		if err := checkOrdinaryGenerator(proc); test.cause == "" {
			assert.NoError(t, err, name)
		} else {
			assert.Regexp(t, "FIPS mode.*"+test.cause, err, name)
		}
	}
}
