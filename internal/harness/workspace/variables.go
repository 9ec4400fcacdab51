package workspace

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// passVariables gives the agent the user's settings that are variables, those of `go env -w` among them.
func (s *setup) passVariables() {
	values := s.goSettings()
	for _, entry := range os.Environ() {
		if name, value, _ := strings.Cut(entry, "="); value != "" {
			values[name] = value
		}
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		key := strings.ReplaceAll(strings.ToLower(name), "_", "-")
		npmKey, isNPM := strings.CutPrefix(key, "npm-config-")
		pipKey, isPip := strings.CutPrefix(key, "pip-")
		if !s.Variables.MatchString(name) && (!isNPM || !npmKeys.MatchString(npmKey)) && (!isPip || !pipKeys.MatchString(pipKey)) {
			continue
		}
		if value, ok := withoutLogins(values[name]); ok {
			s.grantLibraries(name, value)
			if npmKey != "cafile" && pipKey != "cert" || s.readCertificates(value) {
				s.set(name, value)
			}
		} else if !s.passes(name) {
			s.notice(fmt.Sprintf("%s may hold a secret, so the agent does not get it; pass it on with --env %[1]s", name))
		}
	}
}

// grantLibraries makes the folders of libraries that a variable names readable.
func (s *setup) grantLibraries(name, value string) {
	if name != "LD_LIBRARY_PATH" && name != "LIBRARY_PATH" {
		return
	}
	for _, dir := range filepath.SplitList(value) {
		if strings.HasPrefix(filepath.Base(dir), "lib") {
			s.read(dir)
		}
	}
}
