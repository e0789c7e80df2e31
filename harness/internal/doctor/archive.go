package doctor

import (
	"archive/zip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/harness/internal/version"
	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/reports"
)

// Archive is the files of a bug report. Of the host it takes only what is listed here, so that no secret can slip in.
type Archive map[string][]byte

// hostFiles has patterns of files, each with the parts of them that are taken.
var hostFiles = []struct {
	pattern string
	taken   func() *regexp.Regexp
}{
	{"proc/cpuinfo", lazy.Regexp(`(?m)^(vendor_id|cpu family|model|model name|stepping|microcode|siblings|cpu cores|flags|vmx flags|bugs|address sizes)\s*:.*`)},
	{"proc/meminfo", lazy.Regexp(`(?m)^(MemTotal|MemAvailable|SwapTotal):.*`)},
	{"proc/cmdline", lazy.Regexp(`(?:^|\s)(tsc|clocksource|mitigations|isolcpus|nohz_full|psi|lockdown|kvm[\w-]*\.\w+)=[\w,.-]+`)},
	{"proc/sys/kernel/osrelease", anyLine},
	{"proc/sys/kernel/yama/ptrace_scope", anyLine},
	{"proc/pressure/cpu", anyLine},
	{"etc/os-release", lazy.Regexp(`(?m)^PRETTY_NAME=.*`)},
	{"sys/devices/system/cpu/online", anyLine},
	{"sys/devices/system/clocksource/clocksource0/*_clocksource", anyLine},
	{"sys/kernel/mm/transparent_hugepage/enabled", anyLine},
	{"sys/module/kvm*/parameters/*", anyLine},
}

var anyLine = lazy.Regexp(`.+`)

// AddHost describes the host whose root folder is given. A file that cannot be read is left out.
func (a Archive) AddHost(root fs.FS) {
	text := fmt.Appendf(nil, "clonecheck %s\n", version.String())
	for _, file := range hostFiles {
		names, _ := fs.Glob(root, file.pattern)
		for _, name := range names {
			data, _ := fs.ReadFile(root, name)
			// Each CPU repeats most of its lines.
			seen := map[string]bool{}
			for _, part := range file.taken().FindAllString(string(data), -1) {
				if !seen[part] {
					seen[part], text = true, fmt.Appendf(text, "/%s: %s\n", name, strings.TrimSpace(part))
				}
			}
		}
	}
	a["host.txt"] = text
}

// AddRun adds the report in a run's output folder, and those of the logs that it lists which are still there.
func (a Archive) AddRun(dir string) error {
	report, err := reports.Read(filepath.Join(dir, "report.json"))
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, c := range report.Cases {
		for _, name := range c.Evidence.Files {
			if name = path.Clean(name); !strings.HasPrefix(name, "cases/") {
				continue
			}
			if log, err := root.ReadFile(name); err == nil {
				a["run/"+name] = log
			} else if !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	a["run/report.json"], err = json.MarshalIndent(report, "", " ")
	return err
}

// Write writes a zip file, with ~ in place of the user's home folder.
func (a Archive) Write(w io.Writer, home string) error {
	// The folder's name must end there: /home/al is no part of /home/alice.
	homePath := regexp.MustCompile(regexp.QuoteMeta(strings.ToValidUTF8(filepath.Clean(home), "\ufffd")) + `(\.?(?:[^\pL\pN_.-]|$))`)
	archive := zip.NewWriter(w)
	for _, name := range slices.Sorted(maps.Keys(a)) {
		data := a[name]
		if len(home) > 1 {
			data = homePath.ReplaceAll(data, []byte("~$1"))
		}
		member, err := archive.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Deflate, Modified: time.Now()})
		if err == nil {
			_, err = member.Write(data)
		}
		if err != nil {
			return errors.Join(err, archive.Close())
		}
	}
	return archive.Close()
}
