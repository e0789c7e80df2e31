package linux

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"strings"
)

// secretFile is the key of systemd's encrypted credentials, after a tag that is derived from the machine ID. systemd
// deletes one with another tag: see get_credential_host_secret in its src/shared/creds-util.c.
const secretFile = "/var/lib/systemd/credential.secret"

// credentialsApp is the application ID from which systemd derives that tag.
const credentialsApp = "\xd3\xac\xec\xba\x0d\xad\x4c\xdf\xb8\xc9\x38\x15\x28\x93\x6c\x58"

// secretTag does what sd_id128_get_machine_app_specific(3) does.
func secretTag(machineID string) string {
	key, _ := hex.DecodeString(strings.TrimSpace(machineID))
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(credentialsApp))
	tag := mac.Sum(nil)[:16]
	tag[6], tag[8] = tag[6]&0x0f|0x40, tag[8]&0x3f|0x80 // the version and variant of a random UUID
	return string(tag)
}

// boundKey returns the key of a secret that belongs to the present machine ID.
func boundKey() (key string, found bool) {
	secret := readSmall(secretFile)
	if secret == "" {
		return "", false
	}
	return strings.CutPrefix(secret, secretTag(readSmall(machineIDFile)))
}

// machineIDLasts says whether a clone's machine ID goes to the disk, and not to a cover.
func machineIDLasts() bool {
	return canWrite(machineIDFile) && !isSameFile(machineIDFile, Cover(machineIDFile))
}

// rebindSecret must come before the machine ID changes.
func rebindSecret(machineID string) error {
	key, found := boundKey()
	switch {
	case !found:
		return nil
	case machineIDLasts():
		return Replace(secretFile, secretTag(machineID)+key)
	default:
		// A reboot brings back the ID on the disk, so the secret there must keep its tag.
		return mountCover(secretFile, secretTag(machineID)+key)
	}
}

func checkCredentials() error {
	if _, found := boundKey(); !found {
		return nil
	}
	if machineIDLasts() && !canWrite(secretFile) {
		return fmt.Errorf("%s is read-only, so a clone that reboots could decrypt no credential: make it writable", secretFile)
	}
	// Since systemd 256, the key of a user's credential has the machine ID mixed in.
	for _, home := range []string{"/root", "/home/*"} {
		if stored, _ := filepath.Glob(home + "/.config/credstore.encrypted/*"); len(stored) > 0 {
			return fmt.Errorf("no clone could decrypt %s, because a user's credential is bound to the machine ID: encrypt it in each clone", stored[0])
		}
	}
	return nil
}
