package scan

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
)

// secretMakers make values as common generators do.
func secretMakers(random *rand.Rand) map[string]func() string {
	from := func(alphabet string, length int) func() string {
		return func() string {
			value := make([]byte, length)
			for i := range value {
				value[i] = alphabet[random.IntN(len(alphabet))]
			}
			return string(value)
		}
	}
	raw := func(size int) []byte {
		value := make([]byte, size)
		for i := range value {
			value[i] = byte(random.Uint32())
		}
		return value
	}
	const small, large, digits = "abcdefghijklmnopqrstuvwxyz", "ABCDEFGHIJKLMNOPQRSTUVWXYZ", "0123456789"
	return map[string]func() string{
		"hex":       func() string { return hex.EncodeToString(raw(16)) },
		"uuid":      func() string { return fmt.Sprintf("%x-%x-%x-%x-%x", raw(4), raw(2), raw(2), raw(2), raw(6)) },
		"base64":    func() string { return base64.StdEncoding.EncodeToString(raw(32)) },
		"base64url": func() string { return base64.RawURLEncoding.EncodeToString(raw(32)) },
		"alnum":     from(small+large+digits, 36),
		"alnum16":   from(small+large+digits, 16),
		"django":    from(small+digits+"!@#$%^&*(-_=+)", 50),
		"capitals":  from(large, 20),
	}
}

// credentialForms are a file's name, a maker, and the file's text.
var credentialForms = [][3]string{
	{"/app/.env", "hex", "DEBUG=0\nAPI_KEY=%s\n"},
	{"/app/.env", "django", "export SECRET_KEY=%s\r\n"},
	{"/app/.env", "alnum16", "DATABASE_URL=postgres://app:%s@db/app\n"},
	{"/app/.env", "base64", "APP_KEY=base64:%s\n"},
	{"/app/settings.py", "django", "SECRET_KEY = 'django-insecure-%s'\n"},
	{"/app/deploy.sh", "alnum", "curl -H 'Authorization: Bearer %s' https://api\n"},
	{"/app/notes.txt", "alnum", "use ghp_%s for now\n"},
	{"/app/config.json", "base64url", `{"port":80,"clientSecret":"%s"}`},
	{"/app/config.yaml", "alnum16", "db:\n  password: %s # rotate\n"},
	{"/app/pod.yaml", "hex", "- name: DD_API_KEY\n  value: %s\n"},
	{"/app/wp-config.php", "alnum16", "define( 'DB_PASSWORD', '%s' );\n"},
	{"/app/web.config", "uuid", `<add key="ApiKey" value="%s" />`},
	{"/app/application.properties", "alnum16", "spring.datasource.password=%s\n"},
	{"/app/config/master.key", "hex", "%s"},
	{"/root/.m2/settings.xml", "alnum16", "<password>%s</password>"},
	{"/root/.aws/credentials", "base64", "[default]\naws_secret_access_key = %s\n"},
	{"/root/.config/gcloud/adc.json", "base64url", "{\n \"refresh_token\": \"1//0g%s\"\n}"},
	{"/root/.azure/sp.json", "alnum", `[{"client_secret": "Q~%s"}]`},
	{"/root/.netrc", "alnum16", "machine example.org login ci password %s\n"},
	{"/root/.npmrc", "uuid", "//registry.example.org/:_authToken=%s\n"},
	{"/root/.pypirc", "base64url", "[pypi]\npassword = pypi-AgE%s\n"},
	{"/root/.docker/config.json", "base64", `{"auths":{"r":{"auth":"%s"}}}`},
	{"/root/.kube/config", "base64url", "users:\n- user:\n    token: eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJhIn0.%s\n"},
	{"/root/.pgpass", "alnum16", "db:5432:*:app:%s\n"},
	{"/srv/app/.git/config", "alnum", "url = https://%s@example.org/a.git\n"},
	{"/etc/redis/redis.conf", "hex", "requirepass %s\n"},
	{"/etc/bind/rndc.conf", "base64", "key \"rndc\" {\n\tsecret \"%s\";\n};\n"},
	{"/etc/ceph/ceph.keyring", "base64", "[client.admin]\n\tkey = %s\n"},
	{"/var/ossec/etc/client.keys", "hex", "007 web any %s\n"},
	{"/var/lib/rabbitmq/.erlang.cookie", "capitals", "%s"},
	{"/run/secrets/db", "base64", "%s\n"},
}

func TestCredentialsInTheirUsualForms(t *testing.T) {
	const tries = 300
	makers, missed := secretMakers(rand.New(rand.NewPCG(1, 2))), 0
	for _, form := range credentialForms {
		found := 0
		for range tries {
			secret := makers[form[1]]()
			if all := Credentials(form[0], false, fmt.Appendf(nil, form[2], secret)); len(all) == 1 && bytes.Contains(all[0].Value, []byte(secret[4:len(secret)-4])) {
				found++
			}
		}
		if missed += tries - found; found < tries {
			t.Logf("%s, %s: %d of %d missed", form[0], form[1], tries-found, tries)
		}
		assert.GreaterOrEqual(t, found, tries*9/10, form)
	}
	t.Logf("%d of %d missed, in %d forms", missed, tries*len(credentialForms), len(credentialForms))
	assert.Less(t, missed, tries*len(credentialForms)/100)
}

func TestCredentialsWithoutALabelOrInAnotherEncoding(t *testing.T) {
	const secret = "q7Zx2VbN9kLp4RtY8wHs3JdF"
	assert.Equal(t, []Credential{{[]byte(secret), 2, ByMode}}, Credentials("/var/lib/agent/state", true, []byte("web-7\n"+secret)))
	assert.Empty(t, Credentials("/var/lib/agent/state", false, []byte(secret)))

	wide := []byte("\xff\xfe")
	for _, unit := range utf16.Encode([]rune("token=" + secret + "\r\n")) {
		wide = append(wide, byte(unit), 0)
	}
	for _, content := range [][]byte{wide, []byte("\xef\xbb\xbftoken=" + secret + "\r\n")} {
		assert.Equal(t, []Credential{{[]byte(secret), 1, ByLabel}}, Credentials("/app/.env", false, content))
	}
	for _, size := range []int{32, 128, 1024} {
		key := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(key)
		assert.Len(t, Credentials("/etc/munge/munge.key", false, key), 1, size)
		assert.Empty(t, Credentials("/srv/noise", false, key), size)
	}
}

func TestWhatIsNoCredential(t *testing.T) {
	const digest, encoded = "9900720564cb4ee98b7da29e2d183cb2", "q7Zx2VbN9kLp4RtY8wHs3JdFq7Zx2VbN9kLp4RtY8wH="
	for name, text := range map[string]string{
		"/app/package-lock.json":     `"node_modules/js-tokens": {"integrity": "sha512-` + encoded + `"}`,
		"/app/go.sum":                "example.org/token v1.0.0 h1:" + encoded,
		"/app/.git/refs/heads/token": digest,
		"/app/SHA256SUMS":            digest + "  secret.tar\n",
		"/app/cache.json":            `{"cacheKey":"` + digest + `","password_hash":"` + digest + `","client_id":"` + digest + `"}`,
		"/app/.env":                  "TOKEN=${GITHUB_TOKEN_FOR_CI}\nPASSWORD=your-password-here\nSECRET_FILE=/run/secrets/db\nGPG_KEY=" + digest,
		"/app/main.py":               "token = self.getAccessTokenForUser(name)\nAUTH = 'HTTPBasicAuthHandler'\nkey_type = 'ecdsa-sha2-nistp256'\n",
		"/app/vmx.rs":                "use a::{VMX_BASIC, VMX_VMFUNC};\nAUTH = MSR_IA32_VMX_VMFUNC\nsecret = \"\\xd3\\xac\\xec\\xba\\x0d\\xad\"\n",
		"/etc/shadow":                "root:$y$j9T$" + encoded[:22] + "$" + encoded[:43] + ":19000:0:99999:7:::\n",
		"/etc/ssl/key.crt":           "-----BEGIN CERTIFICATE-----\n" + encoded + "\n-----END CERTIFICATE-----\n",
		"/root/.ssh/authorized_keys": "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5" + encoded + " me\n",
		"/var/lib/dpkg/status":       "Conffiles:\n /etc/pam.d/chpasswd " + digest + "\n",
	} {
		assert.Empty(t, Credentials(name, true, []byte(text)), name)
	}
}

func TestOnlyIDsAreHidden(t *testing.T) {
	for _, name := range []string{"/usr/lib/x86_64-linux-gnu/libc.so.6", "/usr/bin/python3.11", "/etc/postgresql/15/main/pg_hba.conf", "--no-daemonize"} {
		assert.Equal(t, name, HideIDs(name))
	}
	assert.Equal(t, "/run/s-*/*.json/*", HideIDs("/run/s-0f3a9c1e/9b2f41c7-0d3e-4a58-b6c1-7e92f0a4d385.json/qZxVbNkLpRtYwHsJ"))
}

func FuzzCredentials(f *testing.F) {
	for _, form := range credentialForms {
		f.Add(form[0], fmt.Appendf(nil, form[2], "q7Zx2VbN9kLp4RtY8wHs3JdF"))
	}
	f.Fuzz(func(t *testing.T, name string, content []byte) {
		for _, found := range Credentials(name, true, content) {
			assert.GreaterOrEqual(t, len(found.Value), 12)
		}
		assert.LessOrEqual(t, len(HideIDs(string(content))), len(content))
	})
}

func BenchmarkCredentials(b *testing.B) {
	for name, part := range map[string]string{"code": "token = lexer.next(key, auth)\n", "stems": "key", "starts": "sk-.", "labels": "token="} {
		text := []byte(strings.Repeat(part, MaxCredentialFile/len(part)))
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				Credentials("/app/a", false, text)
			}
		})
	}
}
