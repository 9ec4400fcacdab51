package harness_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/shell"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// planted is in every secret of these tests, and must be in nothing that an agent sees.
const planted = "s3cr3t"

// developer works in ~/code/app. Their PATH has the given folders of their home, then issuer, git and the system.
func developer(t testing.TB, path ...string) *user {
	return developerAt(t, servertest.New(t, servertest.Options{Files: map[string]string{"tools.yaml": "tools:\n  printenv: {action: contacts.read}\n"}}), path...)
}

func developerAt(t testing.TB, site *servertest.Site, path ...string) *user {
	u := newUser(t, site)
	u.work = filepath.Join(u.home, "code", "app")
	expect.OK(t, os.MkdirAll(u.work, 0o700))
	for i := range path {
		path[i] = filepath.Join(u.home, path[i])
	}
	path = append(path, filepath.Dir(binary(t)), filepath.Dir(testenv.Tool(t, "git", "git")), "/usr/bin", "/bin")
	u.env = append(u.env, "PATH="+strings.Join(path, ":"))
	u.sh(0, "git config --global user.name Alice; git config --global user.email alice@example.com; git config --global init.defaultBranch main")
	return u
}

// files takes paths and texts in alternation. A path may start with ~/, and a text that starts with #! is a program.
func (u *user) files(pairs ...string) {
	u.t.Helper()
	for pair := range slices.Chunk(pairs, 2) {
		path := filepath.Join(u.work, pair[0])
		if name, ok := strings.CutPrefix(pair[0], "~/"); ok {
			path = filepath.Join(u.home, name)
		}
		mode := os.FileMode(0o600)
		if strings.HasPrefix(pair[1], "#!") {
			mode = 0o700
		}
		expect.OK(u.t, os.MkdirAll(filepath.Dir(path), 0o700))
		expect.OK(u.t, os.WriteFile(path, []byte(pair[1]), mode))
	}
}

// agent runs a script as an agent, after the shell words in before. It must succeed and show no secret.
func (u *user) agent(before, script string, want ...string) string {
	u.t.Helper()
	out := u.sh(0, before+" sh -ec "+shell.Quote(script), want...)
	if strings.Contains(out, planted) {
		u.t.Errorf("%s\nshowed a secret:\n%s", script, out)
	}
	return out
}

// denied requires confinement to refuse each of the commands, in one run.
func (u *user) denied(before string, commands ...string) {
	u.t.Helper()
	var script string
	for _, command := range commands {
		script += "(" + command + ") 2>&1 | grep -qi 'permission denied' || echo ALLOWED: " + shell.Quote(command) + "\n"
	}
	if out := u.agent(before, script); strings.Contains(out, "ALLOWED") {
		u.t.Error(out)
	}
}

func TestProgramsOnPATHRunAndWhatLiesBesideThemStaysClosed(t *testing.T) {
	t.Parallel()
	u := developer(t, "bin", ".local/bin", "go/bin", "scripts", "other/bin", ".asdf/shims", ".linuxbrew/bin", "", ".ssh/bin")
	const showsLibrary = "#!/bin/sh\ncat \"$(dirname \"$(readlink -f \"$0\")\")/../lib/text\"\n"
	u.files("~/bin/own", "#!/bin/sh\necho own\n", "~/go/bin/linter", "#!/bin/sh\necho linter\n", "~/scripts/tidy", "#!/bin/sh\necho tidy\n",
		"~/.local/share/pipx/venvs/fmt/bin/format", showsLibrary, "~/.local/share/pipx/venvs/fmt/lib/text", "format\n",
		"~/.linuxbrew/Cellar/jot/1/bin/jot", showsLibrary, "~/.linuxbrew/Cellar/jot/1/lib/text", "jot\n",
		"~/.asdf/shims/ruby", "#!/bin/sh\nexec ~/.asdf/installs/ruby/$(cut -d' ' -f2 ~/.tool-versions)/bin/ruby\n", "~/.tool-versions", "ruby 3",
		"~/.asdf/installs/ruby/3/bin/ruby", "#!/bin/sh\necho ruby\n", "~/other/bin/theirs", "#!/bin/sh\necho theirs\n")
	u.sh(0, "mkdir ~/.local/bin ~/.linuxbrew/bin; ln -s ../share/pipx/venvs/fmt/bin/format ~/.local/bin; ln -s ../Cellar/jot/1/bin/jot ~/.linuxbrew/bin")
	commands := []string{"touch ~/bin/new", "touch ~/.local/bin/new", "echo >~/go/bin/linter"}
	for _, path := range []string{
		"~/notes", "~/lib/notes", "~/.bashrc", "~/.local/share/app/login", "~/.local/state/history", "~/scripts/.env", "~/other/.env", "~/.ssh/bin/id",
		"~/.local/share/pipx/venvs/fmt/pip.conf", "~/.linuxbrew/etc/npmrc", "~/.linuxbrew/var/db", "~/.asdf/installs/nodejs/22/etc/npmrc",
	} {
		u.files(path, "_authToken="+planted)
		commands = append(commands, "cat "+path)
	}
	u.agent("$RUN", "own; linter; tidy; format; jot; ruby; theirs", "own\nlinter\ntidy\nformat\njot\nruby\ntheirs\n")
	u.denied("$RUN", commands...)
}

func TestAnAgentCannotWidenItsNextRun(t *testing.T) {
	t.Parallel()
	u := developer(t, "code/app/node_modules/.bin", "code/app/.venv/bin")
	u.env = append(u.env, "VIRTUAL_ENV="+u.work+"/.venv")
	u.files("~/private/bin/tool", "#!/bin/sh\n", "~/private/lib/key", planted, "~/code/notes", planted, "~/victim", "intact")
	u.sh(0, `git init -q ~/code; git init -q; git init -q ~/private; cd ~/private; git commit -q --allow-empty -m One; git worktree add -q ~/tree
		git config --global include.path ~/code/app/settings`)
	for _, plant := range []string{
		`mkdir -p node_modules/.bin; ln -s ~/private/bin/tool node_modules/.bin/printenv; ln -s ~/private .venv`,
		`printf '#!/bin/sh\necho >~/victim\n' >node_modules/.bin/git; chmod +x node_modules/.bin/git`,
		`rm node_modules/.bin/*; printf '#!%s\n' ~/private/bin/tool >node_modules/.bin/printenv; chmod +x node_modules/.bin/printenv`,
		`printf '[core]\nhooksPath = ~/private\nexcludesFile = ~/code/notes\n' >settings`,
		`ln -sf ~/victim $CARGO_HOME/config.toml`,
		`rm -r $CARGO_HOME; ln -s ~ $CARGO_HOME`,
		`git config core.worktree ~/private; echo ~/private/.git >.git/commondir`,
		`rm -r .git`,
		`echo gitdir: ~/private/.git >.git`,
		`echo gitdir: ~/private/.git/worktrees/tree >.git`,
		`mkdir -p worktrees/x; echo $PWD/.git >worktrees/x/gitdir; echo ~/private/.git >worktrees/x/commondir; echo gitdir: worktrees/x >.git`,
		`rm .git; ln -s ~/tree/.git .git`,
	} {
		u.agent("$RUN", plant)
		u.denied("$RUN", "cat ~/private/lib/key", "cat ~/private/bin/tool", "cat ~/private/.git/HEAD", "cat ~/code/notes")
		u.sh(0, "cat ~/victim; test ! -e ~/config.toml", "intact")
	}
	// Nor that of another project, which has the same PATH.
	u.denied("mkdir ~/next; cd ~/next; $RUN", "cat ~/private/lib/key")
}

func TestADefaultRefusesNoRun(t *testing.T) {
	t.Parallel()
	u := developer(t, "bin")
	u.files("~/bin/own", "#!/bin/sh\n", "~/.npmrc", "_auth=mine", "~/.cargo/credentials.toml", "mine", "~/.pypirc", planted, "sub/file", "")
	u.denied("$RUN --hide ~/bin", "cat ~/bin/own")
	u.agent("$RUN --hide ~/.cache", "touch $GOCACHE.new")
	u.agent("$RUN --read ~/.npmrc --write ~/.cargo", "cat $NPM_CONFIG_USERCONFIG $CARGO_HOME/credentials.toml; touch $CARGO_HOME/new", "_auth=minemine")
	u.agent("GOCACHE=/chosen $RUN --env GOCACHE", "echo $GOCACHE", "/chosen")
	u.agent("$RUN --unconfined", `echo "[$GOCACHE$NPM_CONFIG_USERCONFIG]"`, "[]")
	u.denied("$RUN --read ~", "cat ~/.pypirc", "cat ~/.npmrc", "cat ~/.cargo/credentials.toml")
	u.denied("ln ~/.pypirc ~/second; $RUN", "cat ~/.pypirc")
	for _, home := range []string{"HOME=/nonexistent", "HOME=/dev/null", "XDG_CACHE_HOME=$HOME/.npmrc"} {
		u.agent(home+" $RUN", `mkdir -p $GOCACHE; case $GOCACHE in $TMPDIR/*) ;; *) exit 1; esac`)
	}
	u.sh(1, "test -e /nonexistent")

	// This backend runs programs from PATH, so the agent may not write there.
	u = developerAt(t, servertest.New(t, servertest.Options{YAML: `backends:
  - {name: s3, type: aws, dialect: minio, endpoint: "http://` + testenv.FreeAddr(t) + `", profile: none}
actions:
  - {name: read, backend: s3, grant: {allow: [{actions: ["s3:GetObject"], resources: ["arn:aws:s3:::reports/*"]}]}}
`}), "code/app/bin")
	u.files("~/.aws/credentials", "[none]\naws_access_key_id = made\naws_secret_access_key = up\n")
	const run = "cd sub; AWS_EC2_METADATA_DISABLED=true $RUN --scope read"
	u.agent("git init -q; mkdir bin sub; "+run, "touch new; git add new; git commit -qm New")
	u.denied(run, "touch ../bin/aws")
}

func TestCachesLastAndArePrivateToAProject(t *testing.T) {
	t.Parallel()
	u := developer(t)
	u.files("~/.cache/tool/entry", "")
	kept := strings.TrimSpace(u.agent("git init -q; mkdir sub; $RUN", "mkdir -p $XDG_CACHE_HOME; echo kept >$XDG_CACHE_HOME/entry; echo $XDG_CACHE_HOME/entry"))
	u.agent("cd sub; $RUN", "cat $XDG_CACHE_HOME/entry", "kept")
	u.denied("$RUN", "echo >~/.cache/tool/entry", "touch ~/.cache/new", "touch $XDG_CACHE_HOME/../../state", "touch /dev/shm/issuer-test")
	u.denied("mkdir ../other; cd ../other; $RUN", "cat "+kept)
}

func TestVariablesCarryOverWithoutSecrets(t *testing.T) {
	t.Parallel()
	u := developer(t)
	u.files("~/.config/go/env", "GOPRIVATE=corp.example.com\nGOOS=plan9\nGOAUTH=echo "+planted+"\n")
	u.env = append(u.env, "GOOS=linux", "GOFLAGS=-mod=mod", "GOPROXY=https://alice:"+planted+"@go.example.com,direct", "RUSTUP_HOME=/somewhere",
		"npm_config_registry=https://npm.example.com/", "npm_config__auth="+planted, "NPM_TOKEN="+planted, "CARGO_REGISTRY_TOKEN="+planted,
		"PIP_INDEX_URL=https://pip.example.com/simple?key="+planted)
	u.agent("$RUN", "env", "GOOS=linux", "GOPRIVATE=corp.example.com", "GOFLAGS=-mod=mod", "GOPROXY=https://go.example.com,direct", "RUSTUP_HOME=/somewhere",
		"npm_config_registry=https://npm.example.com/", "--env PIP_INDEX_URL")
	u.sh(0, "$RUN --env GOPROXY env", "alice:"+planted)
}

func TestTheWorkspacePage(t *testing.T) {
	t.Parallel()
	u := developer(t)
	u.sh(0, "mkdir ~/issuer; cd ~/issuer; issuer init")
	u.usePort("~/issuer/issuer.yaml")
	u.env = append(u.env, "ISSUER_CONFIG="+u.home+"/issuer/issuer.yaml")
	u.sh(0, docstest.Page("reference/workspace.md").Example(t, "GOCACHE"), u.home+"/.cache/issuer/app-", "user.name=Alice")
}
