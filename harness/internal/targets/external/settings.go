package external

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/harness/internal/child"
	"github.com/clonecheck/clonecheck/internal/textfile"
)

// Settings is the file of --vmm-config.
type Settings struct {
	// Args follow the adapter's own arguments.
	Args []string `json:"args,omitempty"`
	// Requests holds, by the name of an API request, the fields to merge into its body.
	Requests map[string]Object `json:"requests,omitempty"`
	// PageServer is a program with its arguments; see Process.StartPageServer.
	PageServer []string `json:"page_server,omitempty"`
}

// String is the same for all files that mean the same.
func (s Settings) String() string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(s) // It came from JSON.
	return strings.TrimSpace(text.String())
}

// Limit decides on the settings that match Pattern. A setting reads "REQUEST FIELD.FIELD=VALUE" with the value in
// JSON, or "OPTION VALUE" for an argument.
type Limit struct {
	Pattern string
	// Why says why the adapter cannot serve them. If it is empty, it can.
	Why string
}

// The reasons that several VMMs share.
const (
	SetByCases   = "each case chooses that itself"
	SetByAdapter = "the adapter must set that itself"
	NoHugePages  = "the adapter cannot restore huge pages"
	NoNetwork    = "cases run several VMs at once, and only one VM can open a tap device or a port"
	NoOwnDisk    = "cases run several VMs at once, and the adapter cannot give each a disk of its own; make it read-only"
	NoSuchMode   = "the adapter cannot take or restore a snapshot in that way"
)

// CheckSettings reads the file of --vmm-config, and says what is wrong with it as far as that shows without running the
// VMM. The path may be empty.
func (v VMM) CheckSettings(path string) (Settings, error) {
	settings, err := v.readSettings(path)
	if err != nil {
		return settings, fmt.Errorf("--vmm-config %s: %w", path, err)
	}
	return settings, nil
}

func (v VMM) readSettings(path string) (settings Settings, err error) {
	if path == "" {
		return settings, nil
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return settings, errors.New("it must be a regular file, because each adapter reads it again")
	}
	text, err := textfile.ReadFile(path, maxAnswerBytes)
	if err != nil {
		return settings, err
	}
	if err := textfile.StrictJSON(text, &settings); err != nil {
		return settings, fmt.Errorf(`it must be a JSON object with "args", "requests" or "page_server": %w`, err)
	}
	if slices.ContainsFunc(settings.Args, func(arg string) bool { return strings.ContainsRune(arg, 0) }) {
		return settings, errors.New(`one of its "args" has a NUL character`)
	}
	if len(settings.PageServer) > 0 {
		if !v.Mode.PageServer {
			return settings, errors.New(`"page_server" needs a --mode that has one, such as Firecracker's uffd`)
		}
		if _, err := child.Find(settings.PageServer[0]); err != nil || !filepath.IsAbs(settings.PageServer[0]) {
			return settings, fmt.Errorf(`"page_server" must start with the absolute path of a program, and not %q`, settings.PageServer[0])
		}
	}
	for _, setting := range settings.each() {
		if v.Mode.sets(setting) {
			return settings, fmt.Errorf("leave out `%.200s`: --mode %s sets that", strings.TrimSpace(setting), v.Mode.Name)
		}
		at := slices.IndexFunc(v.Limits, func(limit Limit) bool { return regexp.MustCompile("^(?:" + limit.Pattern + ")").MatchString(setting) })
		if at >= 0 && v.Limits[at].Why != "" {
			return settings, fmt.Errorf("leave out `%.200s`: %s", strings.TrimSpace(setting), v.Limits[at].Why)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(settings.Requests)) {
		if v.TakesRequest == nil || !v.TakesRequest(name) {
			return settings, fmt.Errorf("%s takes no settings for a request %q; see docs/other-vmms.md", v.Description.Name, name)
		}
	}
	return settings, nil
}

// describeSettings says in the description what the user's settings keep from being tested.
func (v *VMM) describeSettings(settings Settings) {
	if v.RulesOut != nil {
		v.Description.RuledOut = v.RulesOut(settings)
	}
	device := regexp.MustCompile("^(?:" + v.UserDevices + ")")
	for _, setting := range settings.each() {
		if name := strings.TrimRight(device.FindString(setting), " .="); name != "" && !slices.Contains(v.Description.UntestedDevices, name) {
			v.Description.UntestedDevices = append(v.Description.UntestedDevices, name)
		}
	}
}

// each spells out every setting, as a Limit matches it.
func (s Settings) each() (settings []string) {
	for i, arg := range s.Args {
		if !strings.HasPrefix(arg, "-") {
			continue
		}
		option, value, joined := strings.Cut(arg, "=")
		if !joined && i+1 < len(s.Args) && !strings.HasPrefix(s.Args[i+1], "-") {
			value = s.Args[i+1]
		}
		settings = append(settings, option+" "+value)
	}
	var walk func(prefix string, fields Object)
	walk = func(prefix string, fields Object) {
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			switch value := fields[key].(type) {
			case Object:
				walk(prefix+key+".", value)
			case []any:
				// Each item is a device, which is judged whole.
				for _, item := range value {
					settings = append(settings, prefix+key+"="+compact(item))
				}
			default:
				settings = append(settings, prefix+key+"="+compact(value))
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Requests)) {
		walk(name+" ", s.Requests[name])
	}
	return settings
}

func compact(value any) string {
	text, _ := json.Marshal(value) // It came from JSON.
	return string(text)
}
