package harness

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/internal/harness/confine"
	"github.com/jitissuer/jit-issuer/internal/harness/profile"
	"github.com/jitissuer/jit-issuer/internal/harness/workspace"
	"github.com/jitissuer/jit-issuer/internal/sleep"
)

const (
	// profileDir is the subfolder of a run's temporary folder that has the profile's files.
	profileDir      = "profile"
	shareLoginEvery = 2 * time.Second
)

// findAgent makes the agent's command, with its profile's arguments before the user's.
func (l *launch) findAgent() (err error) {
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
	if program, err := exec.LookPath(args[l.profile.At]); err == nil && l.profile.Name != "" {
		l.policy.Read = append(l.policy.Read, profile.InstallOf(program))
	}
	return nil
}

func (l *launch) fillIn(text string) string {
	return strings.NewReplacer("{files}", filepath.Join(l.dir, profileDir), "{tmp}", filepath.Join(l.dir, tempDir)).Replace(text)
}

// applyProfile gives the agent the variables, paths, hosts and files of its profile.
func (l *launch) applyProfile() error {
	p, home, limits := l.profile.Profile, confine.HomeDir(), &l.opts.Confine
	var needs profile.Needs
	if p.State != nil {
		state, err := workspace.StateDir()
		if err != nil {
			return err
		}
		folder := filepath.Join(state, "agents", l.profile.Name)
		if needs, err = p.State.Prepare(folder, home); err != nil {
			return err
		}
		l.env[p.State.Variable] = folder
		l.policy.Write = append(l.policy.Write, folder)
		l.shareLogin(func() error { return p.State.ShareLogin(folder, home) })
	}
	for name, value := range inheritedEnv() {
		if _, set := l.env[name]; !set && (p.Passes(name) || slices.Contains(needs.Variables, name)) {
			l.env[name] = value
		}
	}
	for name, value := range p.Set {
		l.env[name] = l.fillIn(value)
	}
	expand := func(paths []string) (expanded []string) {
		for _, path := range paths {
			expanded = append(expanded, profile.Expand(path, home))
		}
		return expanded
	}
	l.policy.Read = slices.Concat(l.policy.Read, expand(p.Read), needs.Read)
	l.policy.Write = slices.Concat(l.policy.Write, expand(p.Write))
	limits.Hide = slices.Concat(limits.Hide, expand(p.Hide))
	limits.AllowHosts = slices.Concat(limits.AllowHosts, p.AllowHosts)
	limits.NeededHosts = slices.Concat(limits.NeededHosts, p.ModelHosts)
	for _, address := range needs.ModelURLs {
		if u, err := url.Parse(address); err == nil && u.Hostname() != "" {
			port := cmp.Or(u.Port(), map[string]string{"http": "80"}[u.Scheme], "443")
			limits.NeededHosts = append(limits.NeededHosts, net.JoinHostPort(u.Hostname(), port))
		}
	}
	var err error
	for name, text := range p.Files {
		path := filepath.Join(l.dir, profileDir, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600))
	}
	return err
}

// shareLogin calls share while the agent runs, and once more when it has ended.
func (l *launch) shareLogin(share func() error) {
	ctx, stop := context.WithCancel(context.Background())
	var work sync.WaitGroup
	work.Go(func() {
		for sleep.For(ctx, shareLoginEvery) == nil {
			_ = share() // The last call reports.
		}
	})
	l.cleanups = append(l.cleanups, func() {
		stop()
		work.Wait()
		if err := share(); err != nil {
			notice("if the agent renewed its login, yours is out of date: %v", err)
		}
	})
}
