package fingerprint

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/internal/scan"
	"github.com/clonecheck/clonecheck/internal/textfile"
)

// Key is the user's. The guest cannot make it, since its generator is in question and every clone needs the same.
type Key struct {
	secret []byte
	sealer cipher.AEAD
}

// ReadKey takes hex digits in either case, with any white space. No error has a part of them.
func ReadKey(input io.Reader) (*Key, error) {
	const leastBytes = 16
	refuse := func(err error) (*Key, error) {
		return nil, fmt.Errorf("%w; make a key on your host with `openssl rand -hex 32`", err)
	}
	text, err := textfile.Read(input, 4<<10)
	if err != nil {
		return refuse(fmt.Errorf("reading the key: %w", err))
	}
	secret, err := hex.DecodeString(strings.Join(strings.Fields(text), ""))
	switch {
	case err != nil:
		return refuse(errors.New("the key is not pairs of hex digits"))
	case len(secret) < leastBytes:
		return refuse(fmt.Errorf("the key has %d hex digits, and needs at least %d", 2*len(secret), 2*leastBytes))
	case isPatterned(secret[:min(len(secret), 32)]):
		return refuse(errors.New("the key is not random, so it could be guessed"))
	}
	key := &Key{secret: secret}
	block, err := aes.NewCipher(key.mac("seal", nil))
	if err == nil {
		key.sealer, err = cipher.NewGCM(block)
	}
	return key, err
}

// ReadKeyFile is ReadKey for the file at path. No error has the path, which may be the key itself by mistake.
func ReadKeyFile(path string) (*Key, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("opening the file of --key-file: %w", errors.Unwrap(err))
	}
	defer file.Close()
	return ReadKey(file)
}

// isPatterned knows repetition, counting, decimal numbers and text. It errs for about one random key of 16 bytes in a million.
func isPatterned(secret []byte) bool {
	steps := make([]byte, len(secret))
	for i := 1; i < len(secret); i++ {
		steps[i] = secret[i] - secret[i-1]
	}
	return min(scan.Variety(secret), scan.Variety(steps))*8 < len(secret)*5 ||
		!strings.ContainsAny(hex.EncodeToString(secret), "abcdef") ||
		!slices.ContainsFunc(secret, func(c byte) bool { return c > '~' || c < ' ' && c != '\n' && c != '\r' })
}

// mac gives unrelated results in each scope, so that nobody learns that a password is the host name.
func (k *Key) mac(scope string, content []byte) []byte {
	mac := hmac.New(sha256.New, k.secret)
	fmt.Fprintf(mac, "%d:%s", len(scope), scope)
	mac.Write(content)
	return mac.Sum(nil)
}

func (k *Key) digest(scope string, content []byte) Digest {
	return Digest(binary.BigEndian.Uint64(k.mac(scope, content)))
}

// ID is the Key of the fingerprints that were taken with it.
func (k *Key) ID() Digest { return k.digest("key", nil) }

// maxSealed is where a text is cut.
const maxSealed = 1024

// seal encrypts a text, and pads it to hide its length. The nonce comes of the text, so that every clone seals a name alike.
func (k *Key) seal(text string) []byte {
	const block = 64
	nonce := k.mac("nonce", []byte(text))[:k.sealer.NonceSize()]
	padded := make([]byte, min(maxSealed, (len(text)/block+1)*block))
	copy(padded, text)
	return k.sealer.Seal(slices.Clone(nonce), nonce, padded, nil)
}

// Open returns a sealed text.
func (k *Key) Open(sealed []byte) (string, error) {
	size := min(len(sealed), k.sealer.NonceSize())
	nonce := make([]byte, k.sealer.NonceSize())
	copy(nonce, sealed)
	padded, err := k.sealer.Open(nil, nonce, sealed[size:], nil)
	return string(bytes.TrimRight(padded, "\x00")), err
}
