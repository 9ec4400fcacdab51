package workspace

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/confine"
)

// hideCredentials comes before any grant, so that none collides with what it hides.
func (s *setup) hideCredentials() {
	s.private = confine.FindHidden(s.Hide)
	s.result.Hidden = s.private.List()
	for _, path := range confine.ToolCredentials(s.PassedVars) {
		s.hide(path)
	}
	for _, path := range managersSettings() {
		if holdsSecret(readText(path)) {
			s.hide(path)
		}
	}
}

// hide keeps a credential from the agent, unless the user gave it that.
func (s *setup) hide(path string) {
	switch hidden := confine.FindHidden([]string{path}); {
	case s.grantedByUser(path), slices.ContainsFunc(hidden.List(), s.grantedByUser),
		slices.ContainsFunc(s.userGrants, hidden.Covers):
	case hidden.Linked():
		s.unhideable = append(s.unhideable, confine.RealPath(path))
	default:
		s.result.Hide, s.result.Hidden = append(s.result.Hide, path), append(s.result.Hidden, hidden.List()...)
	}
}

// grantedByUser reports whether the user granted path, by itself or with a folder that is less than the whole home.
func (s *setup) grantedByUser(path string) bool {
	home := confine.RealPath(userPath("~"))
	return slices.ContainsFunc(s.userGrants, func(given string) bool {
		return !confine.Within(home, given) && (confine.Within(confine.RealPath(path), given) || confine.Within(path, given))
	})
}

// passedByFlag reports whether a flag passes a variable on. Case is ignored, as npm ignores it.
func (s *setup) passedByFlag(name string) bool {
	return slices.ContainsFunc(s.PassedVars, func(passed string) bool {
		return strings.EqualFold(passed, name) && os.Getenv(passed) != ""
	})
}

func (s *setup) isHidden(path string) bool { return withinAny(path, s.result.Hidden) }

// grantable returns the real path to grant for path, or "" if no default may grant it.
func (s *setup) grantable(path string) string {
	path = s.resolve(path)
	holds := func(secret string) bool { return confine.Within(secret, path) }
	if path == "" || s.isHidden(path) || slices.ContainsFunc(s.unhideable, holds) {
		return ""
	}
	if info, err := os.Stat(path); err != nil || info.IsDir() && isShared(path) { //nolint:gosec // The user's own variables.
		return ""
	}
	return path
}

// grantRead makes path readable if a default may, and reports whether it did.
func (s *setup) grantRead(path string) bool {
	if resolved := s.resolve(path); resolved != "" && withinAny(resolved, s.result.Read) {
		return !s.isHidden(resolved)
	}
	path = s.grantable(path)
	if path != "" {
		s.result.Read = append(s.result.Read, path)
	}
	return path != ""
}

// grantWrite makes path writable if a default may, and reports whether it did.
func (s *setup) grantWrite(path string) bool {
	path = s.grantable(path)
	if path == "" || !s.MayWrite(path) {
		return false
	}
	if !withinAny(path, s.writable) {
		s.result.Write, s.writable = append(s.result.Write, path), append(s.writable, path)
		clear(s.resolved)
	}
	return true
}

// resolve returns an absolute path without its symbolic links. It returns "" if the path does not exist, or if an agent
// could have made one of the links.
func (s *setup) resolve(path string) string {
	if !filepath.IsAbs(path) {
		return ""
	}
	if path = strings.TrimRight(path, "/"); path == "" {
		return "/"
	}
	if resolved, ok := s.resolved[path]; ok {
		return resolved
	}
	s.resolved[path] = "" // A loop of links ends here.
	dir, name := filepath.Split(path)
	if dir = s.resolve(dir); dir == "" {
		return ""
	}
	resolved := filepath.Join(dir, name)
	info, err := os.Lstat(resolved) //nolint:gosec // The user's own variables.
	if err != nil {
		return ""
	}
	if info.Mode()&fs.ModeSymlink != 0 {
		target, err := os.Readlink(resolved)
		if err != nil || s.agentsWrite(dir) {
			return ""
		}
		if !filepath.IsAbs(target) {
			target = dir + "/" + target // Join would take ".." across a link.
		}
		resolved = s.resolve(target)
	}
	s.resolved[path] = resolved
	return resolved
}

// agentsWrite reports whether this run's agent can write to a real path, or that of a run in another project could.
func (s *setup) agentsWrite(path string) bool {
	return withinAny(path, s.writable) || s.inProject(path)
}

// inProject reports whether a real path lies in this project, or in another that has had a run.
func (s *setup) inProject(path string) bool {
	found, ok := s.projects[path]
	if !ok && path != "/" {
		// One run in the home must not spoil every toolchain for good.
		isProject := (path == s.root || exists(statePath(path))) && !isShared(path)
		found = isProject || s.distrustsEarlierWrites && exists(writtenMarker(path)) || s.inProject(filepath.Dir(path))
		s.projects[path] = found
	}
	return found
}

// readSettings returns the text of one of the user's files, for a caller that passes on only what is safe in it.
func (s *setup) readSettings(path string) string {
	path = s.resolve(userPath(path))
	if path == "" || s.private.Covers(path) {
		return ""
	}
	return readText(path)
}

// grantIfPublic makes a file of settings readable unless it seems to hold a secret, and reports whether it did.
func (s *setup) grantIfPublic(path string) bool {
	text := s.readSettings(path)
	return !holdsSecret(text) && (text != "" || isEmpty(userPath(path))) && s.grantRead(userPath(path))
}

func isEmpty(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Size() == 0
}
