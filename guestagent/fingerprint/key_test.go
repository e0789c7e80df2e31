package fingerprint_test

import (
	"encoding/hex"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/guestagent/fingerprint"
)

func utf16(text string) string {
	return "\xff\xfe" + strings.Join(strings.Split(text, ""), "\x00") + "\x00"
}

func TestAKeyIsTheSameHoweverItIsSaved(t *testing.T) {
	for _, text := range []string{keyText + "\n", "\ufeff" + keyText + "\r\n", utf16(keyText + "\r\n"), strings.ToUpper(keyText), " " + keyText[:20] + "\n" + keyText[20:]} {
		key, err := fingerprint.ReadKey(strings.NewReader(text))
		require.NoError(t, err, "%q", text)
		assert.Equal(t, testKey(t).ID(), key.ID())
	}
}

func TestAKeyThatCouldBeGuessedIsRefused(t *testing.T) {
	for _, text := range []string{
		"", keyText[:30], keyText + "a", "correct horse battery staple and more", strings.Repeat("0", 64), strings.Repeat("deadbeef", 8),
		"0123456789abcdeffedcba9876543210", "000102030405060708090a0b0c0d0e0f", "31415926535897932384626433832795",
		hex.EncodeToString([]byte("The quick brown fox jumps\n")), strings.Repeat(keyText, 200),
	} {
		_, err := fingerprint.ReadKey(strings.NewReader(text))
		require.ErrorContains(t, err, "openssl rand -hex 32", text)
		assert.NotContains(t, err.Error(), keyText[:8])
	}
}

func TestRandomKeysAreTaken(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for i := range 3000 {
		secret := make([]byte, 16<<(i%3))
		_, _ = random.Read(secret)
		_, err := fingerprint.ReadKey(strings.NewReader(hex.EncodeToString(secret)))
		require.NoError(t, err, "%x", secret)
	}
}

func FuzzReadKey(f *testing.F) {
	f.Add(keyText)
	f.Fuzz(func(t *testing.T, text string) {
		if key, err := fingerprint.ReadKey(strings.NewReader(text)); err == nil {
			_, err = key.Open([]byte(text))
			assert.Error(t, err)
		}
	})
}
