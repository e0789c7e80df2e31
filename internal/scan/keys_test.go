package scan

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"math/big"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func armoured(kind string, content []byte, headers map[string]string) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: content, Headers: headers}))
}

func TestKeysAreKnownByTheirContent(t *testing.T) {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	wrapped := must(x509.MarshalPKCS8PrivateKey(key))
	certificate := must(x509.CreateCertificate(rand.Reader, &x509.Certificate{SerialNumber: big.NewInt(1)}, &x509.Certificate{}, key.Public(), key))
	text := armoured("PRIVATE KEY", wrapped, nil)
	plain := Keys([]byte(text))
	require.Len(t, plain, 1)

	for form, content := range map[string]string{
		"after a certificate": armoured("CERTIFICATE", certificate, nil) + text,
		"saved on Windows":    "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"),
		"indented in YAML":    "key: |\n  " + strings.ReplaceAll(text, "\n", "\n  "),
		"in JSON":             string(must(json.Marshal(map[string]string{"private_key": text}))),
		"in a kubeconfig":     "client-key-data: " + base64.StdEncoding.EncodeToString([]byte(text)) + "\n",
		"in OpenSSH's width":  regexp.MustCompile(`[^-]{70}`).ReplaceAllString(strings.ReplaceAll(armoured("OPENSSH PRIVATE KEY", wrapped, nil), "\n", ""), "\n$0"),
		"with headers":        armoured("RSA PRIVATE KEY", wrapped, map[string]string{"Proc-Type": "4,ENCRYPTED", "DEK-Info": "AES-128-CBC,00"}),
	} {
		assert.Equal(t, plain, Keys([]byte(content)), form)
	}
	secret := must(key.Bytes())
	for form, content := range map[string]string{
		"PKCS #8":   string(wrapped),
		"SEC 1":     string(must(x509.MarshalECPrivateKey(key))),
		"PKCS #1":   string(x509.MarshalPKCS1PrivateKey(must(rsa.GenerateKey(rand.Reader, 1024)))),
		"JWK":       `{"kty": "EC", "d": "` + base64.RawURLEncoding.EncodeToString(secret) + `"}`,
		"WireGuard": "[Interface]\nPrivateKey = " + base64.StdEncoding.EncodeToString(secret) + "\n",
	} {
		assert.Len(t, Keys([]byte(content)), 1, form)
	}
	for form, content := range map[string]string{
		"a certificate":        armoured("CERTIFICATE", certificate, nil),
		"a binary certificate": string(certificate),
		"a public key":         string(must(x509.MarshalPKIXPublicKey(key.Public()))),
		"a parser's source":    `if line == "-----BEGIN PRIVATE KEY-----" { return }`,
		"a manual's sample":    armoured("PRIVATE KEY", make([]byte, 90), nil),
		"a library's own test": ProgramMagic + text,
	} {
		assert.Empty(t, Keys([]byte(content)), form)
	}
}

func FuzzKeys(f *testing.F) {
	for _, seed := range []string{"-----BEGIN PRIVATE KEY-----\nMC4CAQAwBQYDK2Vw", "LS0tLS1CRUdJTiB", "\x30\x2e\x02\x01\x00" + strings.Repeat("\x04", 43)} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		for _, key := range Keys(content) {
			assert.NotEmpty(t, key)
		}
	})
}
