package harness

import (
	"cmp"
	"errors"
	"maps"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/internal/harness/profile"
	"github.com/jitissuer/jit-issuer/internal/harness/workspace"
	"github.com/jitissuer/jit-issuer/internal/shell"
)

// profileDir is the subfolder of a run's temporary folder that has the profile's files.
const profileDir = "profile"

// addProfileFlags adds the profile's paths, hosts and variables to those that the user's flags name.
func (l *launch) addProfileFlags() error {
	p, flags := l.profile.Profile, &l.opts.Confine
	expand := func(paths []string) (expanded []string) {
		for _, path := range paths {
			expanded = append(expanded, profile.Expand(path, confine.HomeDir()))
		}
		return expanded
	}
	flags.Read, flags.Write = slices.Concat(flags.Read, expand(p.Read)), slices.Concat(flags.Write, expand(p.Write))
	flags.Hide, flags.Expose = slices.Concat(flags.Hide, expand(p.Hide)), slices.Concat(flags.Expose, expand(p.Expose))
	flags.AllowHosts = slices.Concat(flags.AllowHosts, p.AllowHosts)
	flags.NeededHosts = slices.Concat(flags.NeededHosts, p.ModelHosts)
	l.passOn(slices.DeleteFunc(slices.Collect(maps.Keys(inheritedEnv())), func(name string) bool { return !p.Passes(name) }))
	return nil
}

// passOn gives the agent variables of the user's, as --env does.
func (l *launch) passOn(names []string) {
	l.opts.Confine.Env = slices.Concat(l.opts.Confine.Env, names)
	for _, name := range names {
		if value, set := os.LookupEnv(name); set && l.env[name] == "" {
			l.env[name] = value
		}
	}
}

// findAgent makes the agent's command, with its profile's arguments before the user's.
func (l *launch) findAgent() (err error) {
	if !l.unconfined() {
		l.profile.Profile = l.profile.WhenConfined()
	}
	if err := l.profile.CheckArgs(l.opts.Command); err != nil {
		return &ExitError{StatusUnconfined, err}
	}
	args := slices.Clone(l.opts.Command)
	var added []string
	for _, arg := range l.profile.Args {
		// The agent may refuse a switch that it is given twice.
		if !l.profile.IsSwitch(arg) || !slices.Contains(args, arg) {
			added = append(added, l.fillIn(arg))
		}
	}
	args = slices.Insert(args, l.profile.At+1, added...)
	// If the agent is itself a tool with a shim, name the shim by its path: their folder is not on this process's PATH.
	if _, mapped := l.broker.Tools[args[0]]; mapped && args[0] != "git" || args[0] == "issuer" {
		args[0] = filepath.Join(l.dir, shimDir, args[0])
	}
	if l.cmd, err = findCommand(args); err != nil {
		return err
	}
	l.policy.Read = append(l.policy.Read, l.cmd.Path)
	return nil
}

func (l *launch) unconfined() bool { return l.opts.Confine.Off || !confine.HasLandlock() }

// fillIn replaces the placeholders in one of the profile's arguments or variables.
func (l *launch) fillIn(text string) string {
	return strings.NewReplacer("{files}", filepath.Join(l.dir, profileDir), "{tmp}", filepath.Join(l.dir, tempDir)).Replace(text)
}

// setUpAgent gives an agent that has a profile its installation, its files and its settings.
func (l *launch) setUpAgent() error {
	if l.profile.Name == "" {
		return nil
	}
	for name, text := range l.profile.Files {
		path := filepath.Join(l.dir, profileDir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			return err
		}
	}
	guard := workspace.NewGuard(l.hidden(), l.opts.Confine.Write)
	program, _ := exec.LookPath(l.opts.Command[l.profile.At]) // Behind a launcher, it need not be a program yet.
	if install := profile.InstallOf(program, guard); install != "" {
		l.policy.Read = append(l.policy.Read, install)
	}
	if l.profile.State == nil {
		return nil
	}
	settings, err := l.profile.State.Read(confine.HomeDir(), guard)
	if err != nil {
		return err
	}
	l.policy.Read = append(l.policy.Read, settings.Read...)
	l.passOn(settings.Variables)
	l.mcpServers = l.profile.MCP.Servers(settings)
	for _, address := range settings.ModelURLs {
		if u, err := url.Parse(address); err == nil && u.Hostname() != "" {
			port := cmp.Or(u.Port(), map[string]string{"http": "80"}[u.Scheme], "443")
			l.opts.Confine.NeededHosts = append(l.opts.Confine.NeededHosts, net.JoinHostPort(u.Hostname(), port))
		}
	}
	if l.unconfined() || workspace.Covers(l.opts.Confine.Write, l.profile.State.UsersFolder(confine.HomeDir())) {
		l.passOn([]string{l.profile.State.Variable})
		return nil
	}
	return l.setUpAgentFolder(settings)
}

// finishEnv gives the command its variables. It comes last, so that the profile's replace the other steps' defaults.
func (l *launch) finishEnv() error {
	for name, value := range l.profile.Set {
		l.env[name] = l.fillIn(value)
	}
	// The system's profile may reset PATH. A login shell that runs one command reads this file after that.
	restore := filepath.Join(l.dir, "bashenv")
	l.env["BASH_ENV"] = cmp.Or(l.env["BASH_ENV"], restore)
	l.cmd.Env = l.env.list()
	return os.WriteFile(restore, []byte("if shopt -q login_shell; then PATH="+shell.Quote(l.env["PATH"])+"; fi\n"), 0o600)
}
