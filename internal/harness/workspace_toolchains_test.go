package harness_test

import (
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// install copies parts of an installation into the home, by hard links if it can.
func (u *user) install(from, to, parts string) {
	u.t.Helper()
	u.sh(0, "mkdir -p "+to+"; cd "+from+"; cp -al --parents "+parts+" "+to+" 2>/dev/null || cp -af --parents "+parts+" "+to)
}

func (u *user) appendToPATH(folders ...string) {
	u.env = append(u.env, "PATH="+strings.TrimSpace(u.sh(0, "echo $PATH"))+":"+strings.Join(folders, ":"))
}

// registry serves ~/registry on loopback, and fails the test if it is sent a login.
func (u *user) registry() *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			u.t.Errorf("the request for %s had a login", r.URL)
		}
		http.FileServer(http.Dir(u.home+"/registry")).ServeHTTP(w, r)
	}))
	u.t.Cleanup(server.Close)
	return server
}

// unchanged requires that the folders are the same when the test ends.
func (u *user) unchanged(folders string) {
	list := "find " + folders + " -printf '%p %s %T@\n' | sort"
	before := u.sh(0, list)
	u.t.Cleanup(func() {
		if after := u.sh(0, list); after != before {
			u.t.Errorf("%s changed from\n%s\nto\n%s", folders, before, after)
		}
	})
}

func outputOf(t *testing.T, program string, args ...string) string {
	out, err := exec.Command(program, args...).Output() //nolint:gosec // Tests name their own tools.
	expect.OK(t, err)
	return strings.TrimSpace(string(out))
}

func TestANodeProject(t *testing.T) {
	t.Parallel()
	const node = ".nvm/versions/node/v22"
	u := developer(t, node+"/bin")
	conda := testenv.Conda(t, "nodejs=22")
	u.install(filepath.Dir(conda), "~/"+node, "bin lib")
	u.appendToPATH(conda) // The copy still reads OpenSSL's settings from there.
	registry := u.registry()
	login := strings.TrimPrefix(registry.URL, "http:") + "/:_authToken=" + planted + "\r\n"
	u.files("~/.npmrc", "registry = "+registry.URL+"/ ; the mirror\r\naudit=false\r\nupdate-notifier=false\r\n"+login, "~/"+node+"/etc/npmrc", login,
		"~/.npm/_cacache/entry", "", "~/package/package.json", `{"name": "answer", "version": "1.0.0"}`, "~/package/index.js", "module.exports = 42",
		"~/registry/answer", `{"name": "answer", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
			{"name": "answer", "version": "1.0.0", "dist": {"tarball": "`+registry.URL+`/answer.tgz"}}}}`,
		"package.json", `{"name": "app", "scripts": {"test": "node --test"}}`, "test/a.js", `require("assert").equal(require("answer"), 42)`)
	u.sh(0, "git init -q; tar -C ~ -czf ~/registry/answer.tgz package")
	u.unchanged("~/.npm")
	u.agent("cd test; $RUN", `test "$(npm config get registry)" = `+registry.URL+"/; npm install answer; npm test; cat $NPM_CONFIG_USERCONFIG", "pass 1")
	registry.Close()
	u.agent("rm -r node_modules; $RUN", "npm ci --offline", "added 1 package")
	u.denied("$RUN", "cat ~/.npmrc", "cat ~/"+node+"/etc/npmrc", "touch ~/.npm/_cacache/new", "touch ~/"+node+"/lib/node_modules/new")
}

func TestAGoProject(t *testing.T) {
	t.Parallel()
	u := developer(t, "tools/go/bin")
	u.install(outputOf(t, "go", "env", "GOROOT"), "~/tools/go", "bin pkg src go.env VERSION")
	registry := u.registry()
	const downloads = "~/go/pkg/mod/cache/download"
	// One module is in the registry, and one only in the user's cache.
	for name, folder := range map[string]string{"new": "~/registry", "old": downloads} {
		module := "example.com/" + name
		u.files("~/src/"+name+"/go.mod", "module "+module+"\n", "~/src/"+name+"/a.go", "package "+name+"\nconst N = 21\n",
			folder+"/"+module+"/@v/v1.0.0.mod", "module "+module+"\n", folder+"/"+module+"/@v/v1.0.0.info", `{"Version": "v1.0.0"}`)
		u.sh(0, "cd ~/src/"+name+"; git init -q; git add -A; git commit -qm One; git archive --prefix "+module+"@v1.0.0/ -o "+folder+"/"+module+"/@v/v1.0.0.zip HEAD")
	}
	u.files("~/.config/go/env", "GOSUMDB=off\nGOTOOLCHAIN=local\nCGO_ENABLED=0\nGOPROXY="+strings.Replace(registry.URL, "//", "//alice:"+planted+"@", 1)+"\n",
		"~/.cache/go-build/entry", "", "go.mod", "module app\ngo 1.22\nrequire (\nexample.com/new v1.0.0\nexample.com/old v1.0.0\n)\n",
		"cmd/main.go", "package main\nimport (\"example.com/new\"; \"example.com/old\")\nfunc main() { println(new.N + old.N) }\n",
		"cmd/main_test.go", "package main\nimport \"testing\"\nfunc TestMain(m *testing.M) { main() }\n")
	u.unchanged("~/go ~/.cache/go-build")
	u.agent("git init -q; cd cmd; $RUN", "env | grep -q GOPROXY="+registry.URL+"; go mod tidy; go install; cmd; go test -vet=off; go env", "42\n", "ok")
	u.denied("$RUN", "cat ~/.config/go/env", "touch "+downloads+"/new", "touch ~/.cache/go-build/new")
}

func TestAPythonProject(t *testing.T) {
	t.Parallel()
	u := developer(t, ".pyenv/shims")
	u.install(filepath.Dir(testenv.Conda(t, "python=3.12")), "~/.pyenv/versions/3.12", "bin lib")
	registry := u.registry()
	u.files("~/.pyenv/shims/python", "#!/bin/sh\nexec ~/.pyenv/versions/3.12/bin/python \"$@\"\n", "~/.pypirc", planted, "~/.cache/pip/entry", "",
		"~/.pyenv/versions/3.12/pip.conf", "[global]\nindex-url = https://alice:"+planted+"@pip.example.com\n",
		"~/.config/pip/pip.conf", "[global]\ndisable_pip_version_check: true\nindex-url =\n    "+strings.Replace(registry.URL, "//", "//alice:"+planted+"@", 1)+"\n",
		"~/wheel/answer.py", "N = 42\n", "~/wheel/answer-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: answer\nVersion: 1\n",
		"~/wheel/answer-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n", "~/wheel/answer-1.dist-info/RECORD", "",
		"tests/test_a.py", "import answer, unittest\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(answer.N, 42)\n")
	u.sh(0, "git init -q; mkdir -p ~/registry/answer; cd ~/wheel; python -m zipfile -c ~/registry/answer/answer-1-py3-none-any.whl *")
	u.unchanged("~/.cache/pip")
	u.agent("cd tests; $RUN", "grep "+registry.URL+" $PIP_CONFIG_FILE; python -m venv ../.venv; ../.venv/bin/pip install answer", "Successfully installed")
	u.agent(". .venv/bin/activate; cd tests; $RUN", "python -m unittest; echo $VIRTUAL_ENV", "Ran 1 test", "OK", "app/.venv")
	u.denied("$RUN", "cat ~/.pypirc", "cat ~/.config/pip/pip.conf", "cat ~/.pyenv/versions/3.12/pip.conf", "touch ~/.cache/pip/new")
	const lock = "python -c 'import multiprocessing; multiprocessing.Lock()'"
	u.explained("", lock, "--write /dev/shm")
	u.agent("$RUN --write /dev/shm", lock)
}

func TestARustProject(t *testing.T) {
	t.Parallel()
	u := developer(t, ".cargo/bin")
	const toolchain = "~/.rustup/toolchains/mine"
	u.install(outputOf(t, testenv.Tool(t, "rustc", "rust"), "--print", "sysroot"), toolchain, "bin/cargo bin/rustc bin/rustdoc lib")
	if rustup, err := exec.LookPath("rustup"); err == nil {
		u.files("~/.rustup/settings.toml", "version = \"12\"\ndefault_toolchain = \"mine\"\n")
		u.sh(0, "mkdir -p ~/.cargo/bin; cd ~/.cargo/bin; cp "+rustup+" .; for name in cargo rustc rustdoc; do ln -s rustup $name; done")
	} else {
		u.sh(0, "mkdir -p ~/.cargo/bin; ln -s "+toolchain+"/bin/* ~/.cargo/bin")
	}
	registry := u.registry()
	mirror := "[source.crates-io]\nreplace-with = \"mirror\"\n[source.mirror]\nregistry = \"sparse+" + registry.URL + "/\"\n" +
		"[target.'cfg(unix)']\nlinker = \"cc\"\n"
	u.files("~/.cargo/config.toml", mirror, "~/.cargo/credentials.toml", "[registry]\ntoken = \""+planted+"\"\n", "~/.cargo/registry/entry", "",
		"~/answer-1.0.0/Cargo.toml", "[package]\nname = \"answer\"\nversion = \"1.0.0\"\n", "~/answer-1.0.0/src/lib.rs", "pub const N: u8 = 42;",
		"~/registry/config.json", `{"dl": "`+registry.URL+`/{crate}.crate"}`,
		"Cargo.toml", "[package]\nname = \"app\"\nedition = \"2021\"\n[dependencies]\nanswer = \"1\"\n", "src/lib.rs", "#[test] fn t() { assert_eq!(answer::N, 42) }")
	u.sh(0, `git init -q; cd ~/registry; tar -C ~ -czf answer.crate answer-1.0.0; mkdir -p an/sw
		printf '{"name":"answer","vers":"1.0.0","deps":[],"features":{},"cksum":"%s"}' $(sha256sum answer.crate | cut -c-64) >an/sw/answer`)
	u.unchanged("~/.cargo/registry ~/.cargo/bin")
	u.agent("cd src; $RUN", "grep -q mirror ~/.cargo/config.toml; cargo test --lib", "1 passed")
	u.denied("$RUN", "cat ~/.cargo/credentials.toml", "touch ~/.cargo/registry/new", "touch ~/.cargo/bin/new", "echo >>~/.cargo/config.toml")

	// Outside the home, cargo gets a copy of the settings.
	u.files("~/.cargo/config.toml", mirror+"[registry]\ntoken = \""+planted+"\"\n")
	elsewhere := t.TempDir()
	u.agent("cp -r Cargo.toml src "+elsewhere+"; cd "+elsewhere+"; $RUN", "grep -q mirror $CARGO_HOME/config.toml; cat $CARGO_HOME/config.toml; cargo fetch", "Downloaded answer")
	u.agent("$RUN", "true", "move that to credentials.toml")
	u.explained("", "cargo fetch --offline", "--read "+u.home+"/.cargo/config.toml")
}

func TestGoKeepsTheProxyOfItsInstallation(t *testing.T) {
	t.Parallel()
	u := mappedUser(t)
	u.sh(0, `mkdir -p ~/sdk/go1/bin ~/go/pkg/mod/cache/download; cd ~/sdk/go1; touch bin/go; chmod +x bin/go; echo GOPROXY=https://go.example.com,direct >go.env`)
	u.sh(0, `PATH=~/sdk/go1/bin:$PATH $RUN sh -c 'echo $GOPROXY'`, "https://go.example.com|file://"+u.home+"/go/pkg/mod/cache/download,direct")
}
