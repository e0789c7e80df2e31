package e2e_test

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/initramfs"
)

// shellIn runs a command in a guest of testdata/shell, and returns all that its terminal showed.
func shellIn(t *testing.T, name, command string) (shown string) {
	conn, err := net.Dial("unix", name+".shell")
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	fmt.Fprintf(conn, "%s; echo exit=$?\n", command)
	for lines, end := bufio.NewReader(conn), regexp.MustCompile(`exit=\d+\r\n$`); !end.MatchString(shown); {
		line, err := lines.ReadString('\n')
		shown += line
		require.NoError(t, err, shown)
	}
	require.True(t, strings.HasSuffix(shown, "exit=0\r\n"), shown)
	return shown
}

func TestCompareTellsUnrepairedClonesFromRepairedOnes(t *testing.T) {
	dir := t.TempDir()
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", dir, "./testdata/shell", "../../../guestagent/cmd/clonecheck-agent")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	require.NoError(t, build.Run())
	t.Chdir(dir)
	write(t, "key", "8f3a61c09be2475d1a7c53e8f40b96d2\n")
	writeKey(t, "site.key")
	image := initramfs.New()
	for path, file := range map[string]string{"/init": "shell", "/bin/clonecheck-agent": "clonecheck-agent", "/key": "key", "/srv/site.key": "site.key"} {
		require.NoError(t, image.AddHostFile(path, file))
	}
	require.NoError(t, image.AddFile("/etc/machine-id", []byte("0f3a9c1e5b7d24680f3a9c1e5b7d2468\n"), 0o644))
	require.NoError(t, image.AddSymlink("/var/lib/dbus/machine-id", "/etc/machine-id"))
	for _, program := range []string{"/bin/sh", "/bin/stat"} {
		require.NoError(t, image.AddProgram(program, program))
	}
	_, err := image.WriteFile(t.Context(), "initrd")
	require.NoError(t, err)
	start := func(name string, more ...string) func(command, wanted string) {
		return startQEMU(t, name, append(more, "-device", "vmgenid,guid=auto", "-serial", "unix:"+name+".shell,server=on,wait=off")...)
	}

	source := start("source")
	require.Eventually(t, func() bool {
		console, _ := os.ReadFile("source.log")
		return strings.Contains(string(console), "the shell is up")
	}, patience, 20*time.Millisecond)
	snapshot := func(file string) {
		source(`migrate "exec:cat >`+file+`"`, "")
		source("info status", "postmigrate")
	}
	snapshot("raw")
	source("cont", "")
	prepared, _, _ := strings.Cut(run(t, 0, "guest", "prepare", "--serial", "source.agent"), "\n")
	write(t, "prepared.json", prepared)
	snapshot("repaired")

	const times = "/bin/stat -c 'read %n %x' /srv /srv/site.key /etc/machine-id /var/lib/dbus/machine-id"
	for _, name := range []string{"raw-1", "raw-2", "repaired-1", "repaired-2"} {
		state, _, _ := strings.Cut(name, "-")
		clone := start(name, "-incoming", "exec:cat "+state)
		clone("info status", "running")
		if state == "repaired" {
			run(t, 0, "guest", "repair", "--serial", name+".agent", "--prepared", "prepared.json")
		}
		// The file has the prompts and the echo too, as one that was saved from a console does.
		shown := shellIn(t, name, times+"; /bin/clonecheck-agent fingerprint </key && "+times)
		write(t, name+".txt", shown)
		read := regexp.MustCompile(`read /.*`).FindAllString(shown, -1)
		require.Len(t, read, 8)
		assert.Equal(t, read[:4], read[4:], "access times")
		clone("stop", "")
	}

	allowed := []string{"compare", "--key-file", "key", "--allow", "/srv/*.key", "--out", "out"}
	assert.Regexp(t, `REPEATS +identity +/etc/machine-id`, run(t, 1, append(allowed, "raw-1.txt", "raw-2.txt")...))
	assert.Regexp(t, `differs +identity +/etc/machine-id`, run(t, 0, append(allowed, "repaired-1.txt", "repaired-2.txt")...))
	assert.Equal(t, []string{"compare.html", "compare.json", "junit.xml"}, names(t, "out"))
	all := run(t, 1, "compare", "raw-1.txt", "repaired-1.txt", "raw-2.txt", "repaired-2.txt")
	assert.Contains(t, all, "/etc/machine-id (proven; harm: identity): It is the same in raw-1.txt and raw-2.txt.")
	assert.Regexp(t, `private key #\w+ \(proven; harm: secret\): A private key in it is the same in all 4 clones`, all)
	assert.Contains(t, run(t, 2, append(allowed, "repaired-1.txt", "repaired-1.txt")...), "the same fingerprint")
	result, err := os.ReadFile("out/compare.json")
	require.NoError(t, err)
	assert.Contains(t, string(result), `"outcome": "error"`)
}
