package workspace

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/internal/shell"
)

var (
	// gitKeys matches the global settings that carry over. Any other, such as github.token, could be a secret.
	gitKeys = regexp.MustCompile(`^((user|author|committer)\.(name|email|useconfigonly)|http\.(postbuffer|version|sslcainfo)` +
		`|url\..+\.(push)?insteadof|(add|advice|alias|am|apply|blame|branch|checkout|clean|color|column|commit|core|diff|feature` +
		`|fetch|filter|format|gc|grep|help|i18n|index|init|log|mailmap|merge|notes|pack|pretty|protocol|pull|push|rebase|rerere` +
		`|safe|stash|status|submodule|tag|transfer|worktree)\..+)$`)
	// droppedGitKeys matches those among them that need the user's keys, or a program that is outside confinement.
	droppedGitKeys = regexp.MustCompile(`^core\.(sshcommand|askpass|gitproxy|fsmonitor)$` +
		`|\.(gpgsign|forcesignannotated|verifysignatures|showsignature)$`)
	// gitPathKeys name something that git must be able to read.
	gitPathKeys = []string{
		"core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template", "init.templatedir", "mailmap.file",
		"diff.orderfile", "blame.ignorerevsfile", "http.sslcainfo",
	}
)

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
		if !exists(path) || !s.grantForGit(gitSetting{key: key, value: path}) {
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

// carriesOver reports whether the agent gets a global setting, and grants any path that it names.
func (s *setup) carriesOver(setting gitSetting) bool {
	switch key := setting.key; {
	case !gitKeys.MatchString(key) || droppedGitKeys.MatchString(key) || holdsSecret(key) || holdsSecret(setting.value):
		return false
	case strings.HasPrefix(key, "url."):
		// A rule that turns https into SSH would take git away from its credentials.
		return strings.HasPrefix(key, "url.http") || strings.HasPrefix(key, "url.file:") || strings.HasPrefix(key, "url./")
	case slices.Contains(gitPathKeys, key):
		return s.grantForGit(setting)
	}
	return true
}

// grantForGit makes the path in a setting readable, and reports whether git can use the setting.
func (s *setup) grantForGit(setting gitSetting) bool {
	path := userPath(setting.value)
	if strings.HasPrefix(setting.value, "$") || !exists(path) || path == os.DevNull || s.Unconfined {
		return true // It is relative to the repository, or there is nothing to read.
	}
	if target := confine.RealPath(path); !s.isHidden(target) && withinAny(target, slices.Concat(s.userGrants, s.writable)) {
		return true
	}
	if (setting.file == "" || s.isUsersOwn(setting.file)) && s.grantRead(path) {
		if setting.key == "core.hookspath" {
			s.grantProgramsIn(s.resolve(path), true)
		}
		return true
	}
	s.notice(fmt.Sprintf("git's %s does not carry over, since %s is hidden or the agent could have chosen it; "+
		"add --read or --expose", setting.key, path))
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
