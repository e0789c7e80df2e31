package systemd

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/internal/linux"
	"github.com/clonecheck/clonecheck/internal/lazy"
)

// The kernel's boot ID cannot be changed, so the clone's is a file mounted over it. A service with a /proc of its own
// would lose that mount whenever it starts, and is given a drop-in that repeats it. Giving one to every service would
// put them all in mount namespaces.

// someInstance stands in for a template, which systemd cannot load.
const someInstance = "@clonecheck-agent."

// ownProcSettings each give a service a /proc of its own. A root directory or image implies the first.
var ownProcSettings = []string{"MountAPIVFS", "ProtectKernelTunables", "ProtectControlGroups", "ProtectProc"}

var mayHaveOwnProc = lazy.Regexp(strings.Join(ownProcSettings, "|") + "|RootDirectory|RootImage")

// findOwnProc names the services and templates, running or not, that get a /proc with a boot ID in it.
func findOwnProc(ctx context.Context) (names []string, err error) {
	unitPath, err := systemctl(ctx, "show", "--property=UnitPath", "--value")
	if err != nil {
		return nil, err
	}
	// The pattern stands for the units that are loaded.
	units, err := show(ctx, append(candidates(strings.Fields(unitPath)), "*.service"), append(ownProcSettings, "ProcSubset")...)
	for _, u := range units {
		if u.hasOwnBootID() {
			names = append(names, strings.Replace(u["Id"], someInstance, "@.", 1))
		}
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// candidates names the services whose files mention such a setting. To have systemd list and load them all takes seconds.
func candidates(dirs []string) (names []string) {
	for _, dir := range dirs {
		services, _ := filepath.Glob(filepath.Join(dir, "*.service"))
		dropIns, _ := filepath.Glob(filepath.Join(dir, "*.service.d", "*.conf"))
		for _, file := range append(services, dropIns...) {
			if text, _ := os.ReadFile(file); mayHaveOwnProc().Match(text) {
				name, _, _ := strings.Cut(file[len(dir)+1:], ".d/")
				names = append(names, strings.Replace(name, "@.", someInstance, 1))
			}
		}
	}
	// /lib and /usr/lib may be one folder.
	slices.Sort(names)
	return slices.Compact(names)
}

func (u unit) hasOwnBootID() bool {
	isSet := func(property string) bool { return !slices.Contains([]string{"", "no", "default"}, u[property]) }
	return u["ProcSubset"] != "pid" && slices.ContainsFunc(ownProcSettings, isSet)
}

// keepBootID takes effect when systemd next loads its units.
func keepBootID(names []string) error {
	dropIn := "[Service]\nBindReadOnlyPaths=-" + linux.Cover(linux.BootIDFile) + ":" + linux.BootIDFile + "\n"
	for _, name := range names {
		dir := filepath.Join(runtimeUnits, name+".d")
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, "zz-clonecheck-boot-id.conf"), []byte(dropIn), 0o644)); err != nil {
			return err
		}
	}
	return nil
}
