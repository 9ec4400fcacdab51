package workspace

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// developmentVars matches the settings of toolchains and terminals that carry over. They can hold a registry's URL, so
// any login is taken out of their values. The variables that name a cache or a file of settings are set elsewhere.
var developmentVars = regexp.MustCompile(
	`^(GO(FLAGS|PROXY|NOPROXY|PRIVATE|SUMDB|NOSUMDB|INSECURE|VCS|ROOT|TOOLCHAIN|WORK|OS|ARCH|AMD64|ARM|ARM64)` +
		`|GO(EXPERIMENT|DEBUG|FIPS140|MAXPROCS|MEMLIMIT|GC|111MODULE)|CGO_(ENABLED|(C|CPP|CXX|LD)FLAGS)` +
		`|CC|CXX|AR|(C|CPP|CXX|LD)FLAGS|CPATH|(LD_)?LIBRARY_PATH|PKG_CONFIG_PATH|CMAKE_PREFIX_PATH|JAVA_HOME` +
		`|RUSTUP_(HOME|TOOLCHAIN|DIST_SERVER)|RUST(DOC)?FLAGS|RUST_(BACKTRACE|LOG)` +
		`|CARGO_(INCREMENTAL|BUILD_(JOBS|TARGET)|NET_(OFFLINE|RETRY)|TERM_COLOR|REGISTRIES_\w+_(INDEX|PROTOCOL))` +
		`|NODE_(ENV|PATH)|NVM_(DIR|BIN|INC)|FNM_(DIR|MULTISHELL_PATH)|VOLTA_HOME|COREPACK_NPM_REGISTRY` +
		`|VIRTUAL_ENV|PYTHON(PATH|UNBUFFERED|DONTWRITEBYTECODE|UTF8|IOENCODING|HASHSEED|WARNINGS)|CONDA_(PREFIX|DEFAULT_ENV)` +
		`|UV_(INDEX|DEFAULT_INDEX|(EXTRA_)?INDEX_URL|FIND_LINKS|OFFLINE|NATIVE_TLS|PYTHON|PYTHON_(INSTALL_DIR|PREFERENCE|DOWNLOADS))` +
		`|(PY|RB|NOD|GO)ENV_(ROOT|VERSION)|ASDF_(DIR|DATA_DIR|\w+_VERSION)|MISE_(DATA_DIR|\w+_VERSION)|SDKMAN_DIR` +
		`|HOMEBREW_(PREFIX|CELLAR|REPOSITORY)|TERM_PROGRAM_VERSION|FORCE_COLOR|CLICOLOR(_FORCE)?|SOURCE_DATE_EPOCH)$`)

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
		carriesOver := developmentVars.MatchString(name) || isNPM && npmKeys.MatchString(npmKey) ||
			isPip && pipKeys.MatchString(pipKey)
		if !carriesOver {
			continue
		}
		if value, ok := withoutLogins(values[name]); ok {
			s.grantLibraries(name, value)
			if npmKey != "cafile" && pipKey != "cert" || s.grantCertificates(value) {
				s.setVar(name, value)
			}
		} else if !s.passedByFlag(name) {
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
			s.grantRead(dir)
		}
	}
}
