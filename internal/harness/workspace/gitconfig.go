package workspace

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/internal/lazy"
	"github.com/jitissuer/jit-issuer/internal/shell"
)

var (
	// gitKeys matches the global settings that carry over. Any other, such as github.token, could be a secret.
	gitKeys = regexp.MustCompile(`^((user|author|committer)\.(name|email|useconfigonly)|http\.(postbuffer|version|sslcainfo)|url\..+\.(push)?insteadof` +
		`|(add|advice|alias|am|apply|blame|branch|checkout|clean|color|column|commit|core|diff|feature|fetch|filter|format|gc|grep|help|i18n|index|init` +
		`|log|mailmap|merge|notes|pack|pretty|protocol|pull|push|rebase|rerere|safe|stash|status|submodule|tag|transfer|worktree)\..+)$`)
	// droppedGitKeys matches those among them that need the user's keys, or a program that is outside confinement.
	droppedGitKeys = regexp.MustCompile(`^core\.(sshcommand|askpass|gitproxy|fsmonitor)$|\.(gpgsign|forcesignannotated|verifysignatures|showsignature)$`)
	// sshRemote matches an SSH address up to its path, and captures the host.
	sshRemote = lazy.Regexp(`^(?:ssh://(?:[\w.-]+@)?([\w.-]+)(?::\d+)?/|[\w.-]+@([\w.-]+):)`)
	// gitPathKeys name something that git must be able to read.
	gitPathKeys = []string{
		"core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template", "init.templatedir", "mailmap.file",
		"diff.orderfile", "blame.ignorerevsfile", "http.sslcainfo",
	}
)

// sshScript is git's ssh when the agent has no key. It must not prompt, over the agent's screen, for an unknown host.
const sshScript = `#!/bin/sh
ssh -o BatchMode=yes "$@" && exit
status=$?
case $status in 127 | 255)
	echo "issuer: this run has no SSH key; use an https remote and map git in tools.yaml, or restart with --expose ~/.ssh" >&2
esac
exit $status
`

// gitSetting is one line of git's settings. Its value is "true" if the line has none.
type gitSetting struct{ scope, file, key, value string }

// setUpGit gives git a copy of the user's global settings without their secrets. Conditional includes are decided once,
// for the project's repository.
func (s *setup) setUpGit() error {
	out, err := s.git("config", "--list", "--null", "--show-scope", "--show-origin")
	if err != nil && !errors.Is(err, errNoGit) {
		s.notice(fmt.Sprintf("your git settings do not carry over, since `git config --list` failed: %v", err))
	}
	var text strings.Builder
	// Git warns of a default file that it cannot read.
	for key, name := range map[string]string{"core.excludesfile": "ignore", "core.attributesfile": "attributes"} {
		path := userPath("$XDG_CONFIG_HOME/git/" + name)
		if !exists(path) || !s.readForGit(gitSetting{key: key, value: path}) {
			path = os.DevNull
		}
		text.WriteString(gitLines(key, path))
	}
	var signing gitSetting
	var remotes []string
	for _, setting := range parseGitSettings(out) {
		if setting.key == "commit.gpgsign" {
			signing = setting
		}
		if strings.HasPrefix(setting.key, "remote.") && strings.HasSuffix(setting.key, "url") {
			remotes = append(remotes, setting.value)
		}
		if setting.scope == "global" && s.carriesOver(setting) {
			text.WriteString(gitLines(setting.key, setting.value))
		}
	}
	if slices.Contains([]string{"true", "yes", "on", "1"}, strings.ToLower(signing.value)) {
		if signing.scope == "global" {
			s.notice("the agent's commits will not be signed, since it does not get your key")
		} else if !s.Unconfined {
			s.notice("this repository signs its commits; without your key, the agent must use git commit --no-gpg-sign")
		}
	}
	if !s.hasSSH() {
		script := filepath.Join(s.Dir, "ssh")
		if err := os.WriteFile(script, []byte(sshScript), 0o700); err != nil { //nolint:gosec // It is a script.
			return err
		}
		text.WriteString(gitLines("core.sshcommand", shell.Quote(script)))
	}
	if !s.hasSSH() || s.GitHasGateway {
		for _, prefix := range SSHPrefixes(s.GitOrigin, remotes...) {
			text.WriteString(gitLines("url."+s.GitOrigin+"/.insteadof", prefix))
		}
	}
	s.Env["GIT_CONFIG_GLOBAL"] = filepath.Join(s.Temp, "gitconfig")
	return os.WriteFile(s.Env["GIT_CONFIG_GLOBAL"], []byte(text.String()), 0o600)
}

// SSHPrefixes returns what the SSH addresses of a forge's repositories start with: the usual forms, and those of the
// given remotes that have its host with another user or port.
func SSHPrefixes(forge string, remotes ...string) (prefixes []string) {
	u, err := url.Parse(forge)
	if err != nil || u.Host == "" {
		return nil
	}
	for _, form := range []string{"git@%s:", "ssh://git@%s/", "ssh://git@%s:22/", "ssh://git@ssh.%s:443/"} {
		prefixes = append(prefixes, fmt.Sprintf(form, u.Hostname()))
	}
	for _, remote := range remotes {
		found := sshRemote().FindStringSubmatch(remote)
		if found != nil && strings.EqualFold(found[1]+found[2], u.Hostname()) && !slices.Contains(prefixes, found[0]) {
			prefixes = append(prefixes, found[0])
		}
	}
	return prefixes
}

// hasSSH reports whether the user has left the agent a way to log in by SSH.
func (s *setup) hasSSH() bool {
	keys := confine.RealPath(userPath("~/.ssh"))
	return s.passes("SSH_AUTH_SOCK") || s.passes("GIT_SSH") || s.passes("GIT_SSH_COMMAND") || exists(keys) && (s.Unconfined ||
		slices.ContainsFunc(realPaths(s.Expose), func(exposed string) bool {
			return confine.Within(keys, exposed) || confine.Within(exposed, keys) && !strings.HasPrefix(filepath.Base(exposed), "known_hosts")
		}))
}

func (s *setup) carriesOver(setting gitSetting) bool {
	switch key := setting.key; {
	case !gitKeys.MatchString(key) || droppedGitKeys.MatchString(key) || holdsSecret(key) || holdsSecret(setting.value):
		return false
	case strings.HasPrefix(key, "url."):
		// A rule that turns https into SSH would take git away from its credentials.
		return strings.HasPrefix(key, "url.http") || strings.HasPrefix(key, "url.file:") || strings.HasPrefix(key, "url./")
	case slices.Contains(gitPathKeys, key):
		return s.readForGit(setting)
	}
	return true
}

// readForGit makes the path in a setting readable, and reports whether git can use the setting.
func (s *setup) readForGit(setting gitSetting) bool {
	path := userPath(setting.value)
	if strings.HasPrefix(setting.value, "$") || !exists(path) || path == os.DevNull || s.Unconfined {
		return true // It is relative to the repository, or there is nothing to read.
	}
	if target := confine.RealPath(path); !s.isHidden(target) && withinAny(target, slices.Concat(s.given, s.writable)) {
		return true
	}
	if (setting.file == "" || s.isUsersOwn(setting.file)) && s.read(path) {
		if setting.key == "core.hookspath" {
			s.programsIn(s.resolve(path), true)
		}
		return true
	}
	s.notice(fmt.Sprintf("git's %s does not carry over, since %s is hidden or the agent could have chosen it; add --read or --expose", setting.key, path))
	return false
}

// isUsersOwn reports whether a file of settings may choose what the agent reads. One that is included from a project
// may not. The user's link to one in their dotfiles may, unless they are this run's project.
func (s *setup) isUsersOwn(file string) bool {
	dir, target := s.resolve(filepath.Dir(file)), s.resolve(file)
	return target != "" && dir != "" && !withinAny(target, s.writable) && !s.agentsWrite(dir)
}

// parseGitSettings reads the output of git config --list --null --show-scope --show-origin.
func parseGitSettings(out string) (settings []gitSetting) {
	for fields := strings.Split(out, "\x00"); len(fields) > 3; fields = fields[3:] {
		key, value, ok := strings.Cut(fields[2], "\n")
		if !ok {
			value = "true"
		}
		settings = append(settings, gitSetting{fields[0], strings.TrimPrefix(fields[1], "file:"), key, value})
	}
	return settings
}

var gitEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// gitLines writes one setting as a config file has it.
func gitLines(key, value string) string {
	section, name, _ := strings.Cut(key, ".")
	if dot := strings.LastIndex(name, "."); dot >= 0 {
		section, name = section+` "`+gitEscapes.Replace(name[:dot])+`"`, name[dot+1:]
	}
	return "[" + section + "]\n\t" + name + ` = "` + gitEscapes.Replace(value) + "\"\n"
}
