package harness

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/confine"
)

// environment is a program's variables. It may hold secrets, so never print one.
type environment map[string]string

// trustVars name files of public certificates.
var trustVars = []string{
	"SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "AWS_CA_BUNDLE", "PGSSLROOTCERT",
}

var (
	harmless = []string{
		"PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "TZ", "TERM", "COLORTERM", "TERM_PROGRAM", "COLUMNS", "LINES",
		"NO_COLOR", "PAGER", "EDITOR", "VISUAL", "CI", "DO_NOT_TRACK", "GH_REPO", "GH_TELEMETRY", "GH_NO_UPDATE_NOTIFIER",
	}
	harmlessPrefixes = []string{"LC_", "GIT_AUTHOR_", "GIT_COMMITTER_"}
)

// developmentVars are settings of toolchains and terminals, which a run passes on to its agent. Unlike harmless ones
// they can hold a registry's URL, so the workspace takes any login out of their values. The variables that name a
// cache or a file of settings are not here: the workspace sets those.
var developmentVars = regexp.MustCompile(
	`^(GO(FLAGS|PROXY|NOPROXY|PRIVATE|SUMDB|NOSUMDB|INSECURE|VCS|ROOT|TOOLCHAIN|WORK|OS|ARCH|AMD64|ARM|ARM64|EXPERIMENT|DEBUG|FIPS140)` +
		`|GO(MAXPROCS|MEMLIMIT|GC|111MODULE)|CGO_(ENABLED|(C|CPP|CXX|LD)FLAGS)` +
		`|CC|CXX|AR|(C|CPP|CXX|LD)FLAGS|CPATH|(LD_)?LIBRARY_PATH|PKG_CONFIG_PATH|CMAKE_PREFIX_PATH|JAVA_HOME` +
		`|RUSTUP_(HOME|TOOLCHAIN|DIST_SERVER)|RUST(DOC)?FLAGS|RUST_(BACKTRACE|LOG)` +
		`|CARGO_(INCREMENTAL|BUILD_(JOBS|TARGET)|NET_(OFFLINE|RETRY)|TERM_COLOR|REGISTRIES_\w+_(INDEX|PROTOCOL))` +
		`|NODE_(ENV|PATH)|NVM_(DIR|BIN|INC)|FNM_(DIR|MULTISHELL_PATH)|VOLTA_HOME|COREPACK_NPM_REGISTRY` +
		`|VIRTUAL_ENV|PYTHON(PATH|UNBUFFERED|DONTWRITEBYTECODE|UTF8|IOENCODING|HASHSEED|WARNINGS)|CONDA_(PREFIX|DEFAULT_ENV)` +
		`|UV_(INDEX|DEFAULT_INDEX|(EXTRA_)?INDEX_URL|FIND_LINKS|OFFLINE|NATIVE_TLS|PYTHON|PYTHON_(INSTALL_DIR|PREFERENCE|DOWNLOADS))` +
		`|(PY|RB|NOD|GO)ENV_(ROOT|VERSION)|ASDF_(DIR|DATA_DIR|\w+_VERSION)|MISE_(DATA_DIR|\w+_VERSION)|SDKMAN_DIR` +
		`|HOMEBREW_(PREFIX|CELLAR|REPOSITORY)|TERM_PROGRAM_VERSION|FORCE_COLOR|CLICOLOR(_FORCE)?|SOURCE_DATE_EPOCH)$`)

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
	return variableName.MatchString(name) && !dangerous.MatchString(name) && !isPassedOn(name)
}

// isPassedOn reports whether a variable is known to hold no secret.
func isPassedOn(name string) bool {
	return slices.Contains(harmless, name) || slices.Contains(trustVars, name) ||
		slices.ContainsFunc(harmlessPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// scrubbedEnv returns those of this process's variables that are known to hold no
// secret, and those named in keep. It also stops tools from looking for credentials elsewhere.
func scrubbedEnv(keep []string) environment {
	env := environment{"AWS_EC2_METADATA_DISABLED": "true", "GIT_TERMINAL_PROMPT": "0"}
	for name, value := range inheritedEnv() {
		if isPassedOn(name) || slices.Contains(keep, name) {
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

// postgresRoots returns the file of certificates that libpq should trust in an sslmode,
// or "" if there is none or the user has chosen.
func postgresRoots(sslMode string) string {
	if os.Getenv("PGSSLROOTCERT") != "" {
		return ""
	}
	paths := []string{filepath.Join("/", confine.HomeDir(), ".postgresql", "root.crt")}
	// Without a check of the name, any certificate from a public authority would pass.
	if sslMode == "verify-full" {
		paths = append(append(paths, os.Getenv("SSL_CERT_FILE")), systemRoots...)
	}
	return firstExisting(paths)
}

// systemRoots are where systems keep the certificates of public authorities.
var systemRoots = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// firstExisting returns "" if none of the files exists.
func firstExisting(paths []string) string {
	for _, path := range paths {
		if _, err := os.Stat(path); err == nil { //nolint:gosec // The user's own variables.
			return path
		}
	}
	return ""
}
