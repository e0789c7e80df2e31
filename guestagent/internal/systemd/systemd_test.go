package systemd

import (
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// No test here may use a Manager, which would signal this host's init.

func TestOnlyTheSystemsOwnServicesOwnAProcess(t *testing.T) {
	for cgroup, want := range map[string]string{
		"/system.slice/app.service":                                            "app.service",
		"/system.slice/systemd-udevd.service/udev":                             "systemd-udevd.service",
		"/system.slice/system-getty.slice/getty@tty1.service":                  "getty@tty1.service",
		"/system.slice/_memory.service":                                        "memory.service",
		"/user.slice/user-0.slice/user@0.service/app.slice/dbus.service":       "user@0.service",
		"/machine.slice/web.scope/payload/system.slice/systemd-logind.service": "",
		"/docker/0123/system.slice/app.service":                                "",
		"/init.scope":                                                          "",
	} {
		assert.Equal(t, want, serviceOf(cgroup, "/"), cgroup)
		assert.Equal(t, want, serviceOf("/workload/init"+cgroup, "/workload/init"), cgroup)
		assert.Empty(t, serviceOf(cgroup, "/workload/init"), cgroup)
	}
}

func TestWhichServicesHaveABootIDOfTheirOwn(t *testing.T) {
	var own []string
	for _, u := range parseUnits("ProtectProc=default\nMountAPIVFS=no\nId=plain.service\n\n" +
		"ProtectProc=invisible\nProcSubset=all\nId=hidden.service\n\n" +
		"ProtectProc=invisible\nProcSubset=pid\nId=no-sys.service\n\n" +
		"Id=tunables.service\nProtectKernelTunables=yes\n") {
		if u.hasOwnBootID() {
			own = append(own, u["Id"])
		}
	}
	assert.Equal(t, []string{"hidden.service", "tunables.service"}, own)
}

func TestCandidatesIncludeTemplatesAndDropIns(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, fstest.MapFS{
		"plain.service":          {Data: []byte("[Service]\nExecStart=/bin/true\n")},
		"worker@.service":        {Data: []byte("[Service]\nProtectProc=invisible\n")},
		"web.service.d/box.conf": {Data: []byte("[Service]\nRootDirectory=/srv\n")},
	}))
	assert.Equal(t, []string{"web.service", "worker@clonecheck-agent.service"}, candidates([]string{dir, dir, dir + "/none"}))
}

func TestWhatCannotBeRestarted(t *testing.T) {
	for change, want := range map[string]string{
		"": "", "LoadState=not-found": "not-found", "LoadState=masked": "masked", "Id=agent.service": "runs the agent",
		"FailureAction=poweroff": "FailureAction=poweroff", "RefuseManualStop=yes": "refuses",
	} {
		obstacle := parseUnits("Id=app.service\nLoadState=loaded\nFailureAction=none\n" + change)[0].obstacle("agent.service")
		assert.Contains(t, obstacle, want)
		assert.Equal(t, want == "", obstacle == "", change)
	}
}

func TestASeedIsReplacedButNotCreated(t *testing.T) {
	path := filepath.Join(t.TempDir(), "random-seed")
	require.NoError(t, renewSeed(path))
	require.NoFileExists(t, path)
	require.NoError(t, os.WriteFile(path, make([]byte, 32), 0o600))
	require.NoError(t, renewSeed(path))
	seed, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Len(t, seed, 32)
	assert.NotEqual(t, make([]byte, 32), seed)
}

func FuzzParseUnits(f *testing.F) {
	f.Add("Id=a.service\nLoadState=loaded\n\nId=b=c\n")
	f.Fuzz(func(t *testing.T, output string) {
		for _, u := range parseUnits(output) {
			assert.Contains(t, output, "Id="+u["Id"])
		}
	})
}

func TestServicesAreFoundInEachModeOfCgroups(t *testing.T) {
	find := func(unified, named string) []any {
		controller, top, err := findHierarchy(func(controller string) string {
			return map[string]string{"": unified, "name=systemd": named}[controller]
		})
		return []any{controller, top, err == nil}
	}
	assert.Equal(t, []any{"", "/workload/init", true}, find("/workload/init/init.scope", ""))
	assert.Equal(t, []any{"", "/", true}, find("/init.scope", "/"))
	assert.Equal(t, []any{"name=systemd", "/", true}, find("/", "/init.scope"))
	assert.Equal(t, []any{"", "", false}, find("/", ""))
}

func TestTooLittleRoomIsNamed(t *testing.T) {
	assert.ErrorContains(t, checkRoom("/proc"), "/proc has 0 MiB free, and systemd needs 17 MiB")
}
