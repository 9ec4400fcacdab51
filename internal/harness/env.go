package harness

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
)

// environment is a program's variables. It may hold secrets, so never print one.
type environment map[string]string

// The variables that are known to hold no secret, by name and by prefix.
var (
	harmless = []string{
		"PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "TZ", "TERM", "COLORTERM", "TERM_PROGRAM",
		"COLUMNS", "LINES", "NO_COLOR", "PAGER", "EDITOR", "VISUAL", "CI", "DO_NOT_TRACK",
		"GH_REPO", "GH_TELEMETRY", "GH_NO_UPDATE_NOTIFIER",
	}
	harmlessPrefixes = []string{"LC_", "GIT_AUTHOR_", "GIT_COMMITTER_"}
)

// dangerous matches the variables that change which code a program runs, whom it trusts or
// where its traffic goes, and those with which we confine it. No such list is complete: it stops
// a backend's mistake, and data from upstream that becomes a name. The issuer itself is trusted.
var dangerous = regexp.MustCompile(
	// Loaders, shells and interpreters.
	`^(LD_|DYLD_|GCONV_|GLIBC_|MALLOC_|BASH|PYTHON|NODE_|NPM_|PERL|PHP|RUBY|RUSTC|VIM|GEM_|LUA_|JAVA_|JDK_|DOTNET_|CORECLR_)` +
		`|^(ENV|IFS|PS[0-4]|ZDOTDIR|GO(DEBUG|ENV|FLAGS|ROOT|TOOLCHAIN))$` +
		// Where programs and their settings are looked for, and what they start.
		`|(PATH|HOME|PAGER|EDITOR|BROWSER|ASKPASS|COMMAND|OPTIONS|OPTS|PROXY|TMPDIR|RCFILE|CONFDIR|_PLUGIN_DIR)$` +
		`|^(GIT_|SSH_|XDG_|LESS|PSQLRC|TERMINFO|HOSTALIASES|LIBMYSQL_|MYSQL_TEST_LOGIN_FILE|(MYSQL|MARIADB)_GROUP_SUFFIX` +
		// Whom they trust.
		`|SSL|OPENSSL_|NIX_SSL_|PIP_|DENO_)|CA_?(CERT|INFO|BUNDLE|FILE)` +
		// What exec and run set themselves.
		`|^(ISSUER_|AWS_(CONFIG_FILE|SHARED_CREDENTIALS_FILE|EC2_METADATA_|CONTAINER_)|GH_CONFIG_DIR)`)

var variableName = regexp.MustCompile(`^[A-Z][A-Z0-9_]*$`)

// isSafeToDeliver reports whether a backend may set a variable. What we pass on from the
// user's own environment is the user's to choose.
func isSafeToDeliver(name string) bool {
	return variableName.MatchString(name) && !dangerous.MatchString(name) && !isHarmless(name)
}

// isHarmless reports whether a variable is known to hold no secret.
func isHarmless(name string) bool {
	return slices.Contains(harmless, name) || slices.Contains(trustVars, name) ||
		slices.ContainsFunc(harmlessPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// scrubbedEnv returns those of this process's variables that are known to hold no
// secret, and those named in keep. It also stops tools from looking for credentials elsewhere.
func scrubbedEnv(keep []string) environment {
	env := environment{"AWS_EC2_METADATA_DISABLED": "true", "GIT_TERMINAL_PROMPT": "0"}
	for name, value := range inheritedEnv() {
		if isHarmless(name) || slices.Contains(keep, name) {
			env[name] = value
		}
	}
	return env
}

// inheritedEnv returns all of this process's variables.
func inheritedEnv() environment {
	env := environment{}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	return env
}

// list returns the form that os/exec takes.
func (e environment) list() []string {
	list := make([]string, 0, len(e))
	for _, name := range slices.Sorted(maps.Keys(e)) {
		list = append(list, name+"="+e[name])
	}
	return list
}
