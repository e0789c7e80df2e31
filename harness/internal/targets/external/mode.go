package external

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
)

// Mode is a named configuration of a VMM. A Driver finds the name in each request's Machine.
type Mode struct {
	Name, Summary string
	// Settings apply as the user's do, and those may not name the same fields or options.
	Settings Settings
	// Limits come before the VMM's own.
	Limits []Limit
	// Capabilities add to the VMM's.
	Capabilities []adapter.Capability
	// Drivers are what its guests need beyond the VMM's usual ones.
	Drivers []kernel.Driver
	// PageServer says that its driver starts one. HugePages says that guests need the host's pool of them.
	PageServer, HugePages bool
	// Companion, if set, returns the path of another program that must come with the VMM's.
	Companion func(program string) string
	// OnHost, if set, fits the description to the host. Its error says why that cannot run the mode, with the fix.
	OnHost func(*adapter.Description) error
	// Apply, if set, makes any other change.
	Apply func(*VMM)
}

// In returns the VMM in a mode. The empty name is the default.
func (v VMM) In(name string) (VMM, error) {
	if name == "" {
		return v, nil
	}
	var known []string
	for _, mode := range v.Modes {
		if known = append(known, mode.Name); mode.Name != name {
			continue
		}
		// An adapter serves the one mode that it was started in.
		v.Mode, v.Description.Modes = mode, []string{name}
		v.Limits = slices.Concat(mode.Limits, v.Limits)
		v.Description.Capabilities = slices.Concat(v.Description.Capabilities, mode.Capabilities)
		if mode.Apply != nil {
			mode.Apply(&v)
		}
		return v, nil
	}
	return v, adapter.UnknownMode(v.Description.Name, name, known)
}

// enterMode readies the VMM's mode on this host, and returns the settings to run it with.
func (v *VMM) enterMode(user Settings) Settings {
	if v.Mode.OnHost != nil {
		if err := v.Mode.OnHost(&v.Description); err != nil {
			v.Description.Unavailable = fmt.Sprintf("this host cannot run --mode %s: %v", v.Mode.Name, err)
		}
	}
	if v.Mode.PageServer && len(user.PageServer) == 0 {
		user.PageServer = v.PageServer
		v.Description.Note += " The page server is clonecheck's own, so it and not the VMM refuses a memory file that is missing or cut short."
		v.Description.Note = strings.TrimSpace(v.Description.Note)
	}
	return user.with(v.Mode.Settings)
}

// UseMode is the Why of a Limit on settings that a mode stands for.
func UseMode(name string) string { return "--mode " + name + " tests that" }

// sets says whether the mode has a setting for the same field or option.
func (m Mode) sets(setting string) bool {
	key := func(setting string) string {
		separator := "="
		if strings.HasPrefix(setting, "-") {
			separator = " "
		}
		name, _, _ := strings.Cut(setting, separator)
		return name
	}
	return slices.ContainsFunc(m.Settings.each(), func(own string) bool { return key(own) == key(setting) })
}

// with adds a mode's settings to the user's.
func (s Settings) with(mode Settings) Settings {
	requests := map[string]Object{}
	maps.Copy(requests, s.Requests)
	for name, fields := range mode.Requests {
		requests[name] = merged(requests[name], fields)
	}
	s.Args, s.Requests = slices.Concat(mode.Args, s.Args), requests
	return s
}
