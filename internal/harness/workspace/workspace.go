// Package workspace works out what an agent needs for everyday development: its project, the user's toolchains and
// those of their settings that hold no secret, and caches of its own.
//
// A default is a grant that no flag asked for, and three rules hold for each. What the user chose by a flag wins. A
// default that collides with something hidden is left out. And nothing that an agent can write, such as a link or a
// .git file, leads to a grant elsewhere.
package workspace

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"

	"github.com/jitissuer/jit-issuer/internal/confine"
)

// Options describes the run so far.
type Options struct {
	// Dir is a new folder that the agent can read, and Temp one that it can write. Both go when the run ends.
	Dir, Temp string
	// Env is the agent's variables, which Prepare changes.
	Env map[string]string
	// PassedVars names the user's variables that a flag passes on.
	PassedVars []string
	// Read, Write and Expose are granted already, beside the working folder. Hide is hidden already.
	Read, Write, Expose, Hide []string
	// Unconfined means that the agent can reach every file, so its tools use the user's own caches and logins.
	Unconfined bool
	// Programs are names on PATH, or paths, that must be able to run.
	Programs []string
	// GitOrigin, if set, is the address of the forge for which git is given credentials. With GitHasGateway, its SSH
	// remotes lead there even if the agent has a key.
	GitOrigin     string
	GitHasGateway bool
	// MayWrite can keep a folder from becoming writable.
	MayWrite func(folder string) bool
}

// Result is what to add to the run's policy, and what to tell the user.
type Result struct {
	Read, Write, Hide []string
	// Hidden is all that the run hides, and Writable all that it grants for writing. Neither has a symbolic link.
	Hidden, Writable []string
	Notices          []string
}

// setup is the work of one Prepare.
type setup struct {
	Options
	result Result
	// root is the project's folder, and cache the agent's own folder for caches.
	root, cache string
	// userGrants is what was granted before any default. writable is all that the agent can write. Neither has a link.
	userGrants, writable []string
	// private is all that Hide covers. No setting is copied from there, as it is from the tools' hidden credentials.
	private confine.HiddenPaths
	// unhideable are credentials with a second hard link. To hide them would be a gap, so no default includes them.
	unhideable []string
	// distrustsEarlierWrites counts what earlier runs had with --write as projects. That is only for a Guard, or one
	// --write to a toolchain's folder would spoil that toolchain for good.
	distrustsEarlierWrites bool
	// These remember the work of resolve, inProject, grantInstallation and grantProgram.
	resolved                      map[string]string
	projects, installed, searched map[string]bool
}

func newSetup(opts Options) *setup {
	s := &setup{Options: opts, root: projectRoot(), resolved: map[string]string{}}
	s.projects, s.installed, s.searched = map[string]bool{}, map[string]bool{}, map[string]bool{}
	s.Read, s.Write = realPaths(opts.Read), realPaths(opts.Write)
	if work := workingFolder(); work != "/" {
		s.Write = append(s.Write, work)
	}
	s.userGrants, s.writable = slices.Concat(s.Read, s.Write, realPaths(opts.Expose)), slices.Clone(s.Write)
	return s
}

// Prepare works out the workspace of a run in the working folder.
func Prepare(opts Options) (Result, error) {
	s := newSetup(opts)
	s.writable = append(s.writable, confine.RealPath(s.Temp))
	s.hideCredentials()
	s.grantRepository()
	s.passVariables()
	err := s.setUpGit()
	if !s.Unconfined {
		s.grantToolchains()
		err = cmp.Or(err, s.setUpCaches(), s.setUpNPM(), s.setUpPip(), s.setUpCargo())
		s.setUpGo()
	}
	s.result.Writable = s.writable
	return s.result, err
}

func realPaths(paths []string) (resolved []string) {
	for _, path := range paths {
		resolved = append(resolved, confine.RealPath(path))
	}
	return resolved
}

// setVar gives the agent a variable, unless a flag passes on the user's own.
func (s *setup) setVar(name, value string) {
	if !s.passedByFlag(name) {
		s.Env[name] = value
	}
}

// setFile writes text to a file for this run, and sets a variable to its path.
func (s *setup) setFile(variable, name, text string) error {
	s.setVar(variable, filepath.Join(s.Temp, name))
	return os.WriteFile(filepath.Join(s.Temp, name), []byte(text), 0o600)
}

func (s *setup) notice(text string) { s.result.Notices = append(s.result.Notices, text) }
