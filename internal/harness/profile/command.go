package profile

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/setting"
)

// launchers start the program that one of their arguments names.
var launchers = []string{"env", "npx", "pnpx", "bunx"}

// Match is the profile of a command.
type Match struct {
	Profile
	// Name is empty if the command has no profile.
	Name string
	// At is the index of the agent's program in the command.
	At int
}

// Find returns the profile with that name, or if name is empty, the one whose program the command starts.
func (s Set) Find(name string, command []string) (Match, error) {
	names := s.Names()
	switch {
	case name == None:
		return Match{}, nil
	case name != "" && !slices.Contains(names, name):
		return Match{}, fmt.Errorf("there is no profile %.80q; %s", name, setting.Suggest(name, append(names, None)))
	case name != "":
		names = []string{name}
	}
	words := command[:1]
	if slices.Contains(launchers, filepath.Base(command[0])) {
		words = command
	}
	found := Match{At: len(words)}
	for _, candidate := range names {
		p, err := s.Get(candidate)
		if err != nil {
			return Match{}, err
		}
		at := slices.IndexFunc(words, p.isProgram)
		if name != "" {
			return Match{p, name, max(at, 0)}, nil
		}
		if at >= 0 && at < found.At {
			found = Match{p, candidate, at}
		}
	}
	if found.Name == "" {
		return Match{}, nil
	}
	return found, nil
}

func (p Profile) isProgram(word string) bool {
	return slices.ContainsFunc(p.Programs, func(name string) bool {
		return word == name || filepath.Base(word) == name && !strings.Contains(word, "=") || strings.HasPrefix(word, name+"@")
	})
}

// CheckArgs returns an error if the agent must not be started with these arguments of the user's. A key of Refuse is a
// flag, a flag and its value with a space between them, or a subcommand, which counts only in the first place.
func (m Match) CheckArgs(command []string) error {
	args := command[m.At+1:]
	for i, arg := range args {
		if arg == "--" {
			break
		}
		flag, value, joined := strings.Cut(arg, "=")
		if !joined && i+1 < len(args) {
			value = args[i+1]
		}
		for _, key := range []string{flag, flag + " " + value} {
			if why := m.Refuse[key]; why != "" && (i == 0 || strings.HasPrefix(key, "-")) {
				return fmt.Errorf("%s cannot be confined with %s: %s", m.Name, key, why)
			}
		}
	}
	return nil
}

// Passes reports whether the agent gets a variable of the user's.
func (p Profile) Passes(variable string) bool {
	return slices.ContainsFunc(p.Env, func(name string) bool {
		prefix, wild := strings.CutSuffix(name, "*")
		return variable == name || wild && strings.HasPrefix(variable, prefix)
	})
}

// InstallOf returns what must be readable for a program to run: itself, or if npm installed it, the packages beside it.
// It returns "" for a program that the guard does not resolve.
func InstallOf(program string, guard Guard) string {
	program = guard.Resolve(program)
	if top, _, found := strings.Cut(program, "/node_modules/"); found {
		return top + "/node_modules"
	}
	return program
}

// Expand replaces a leading ~ or $HOME.
func Expand(path, home string) string {
	for _, mark := range []string{"~/", "$HOME/", "${HOME}/"} {
		if rest, ok := strings.CutPrefix(path, mark); ok {
			return filepath.Join("/", home, rest)
		}
	}
	return path
}

// IsSwitch reports whether arg is a flag of Args that takes no value.
func (p Profile) IsSwitch(arg string) bool {
	i := slices.Index(p.Args, arg)
	return strings.HasPrefix(arg, "-") && i >= 0 && (i+1 == len(p.Args) || strings.HasPrefix(p.Args[i+1], "-"))
}
