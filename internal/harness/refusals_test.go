package harness_test

import (
	"os"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// explained runs a command under a run with flags, and requires one sentence about its output, which holds want. If
// want is empty it requires none.
func (u *user) explained(flags, command, want string) {
	u.t.Helper()
	hook, err := os.Executable()
	expect.OK(u.t, err)
	u.agent(": >output; : >sentences; $RUN --read "+hook+" "+flags, "exec 3>>output 4>>sentences; ("+command+") 2>&1 | tee /dev/fd/3 | "+hook+" explain-refusals >&4")
	if got := u.read("sentences"); !strings.Contains(got, want) || strings.Contains(got, "\n") || want == "" && got != "" {
		u.t.Errorf("%s printed\n%s\nwant %q, got:\n%s", command, u.read("output"), want, got)
	}
}

func TestRefusalsNameTheirFlag(t *testing.T) {
	t.Parallel()
	u := developer(t)
	u.appendToPATH(testenv.Conda(t, "nodejs=22"), testenv.Conda(t, "python=3.12"), outputOf(t, "go", "env", "GOROOT")+"/bin")
	u.files("~/data/a b", "", "~/data/tool", "#!/bin/sh\n", "~/data/go.mod", "module data\n", "~/.ssh/config", "", "~/.npmrc", "", "~/.profile", "", "plain", "")
	data := u.home + "/data"
	for _, c := range [][3]string{
		{"", "cat ~/data/'a b'", "--read '" + data + "/a b'"},
		{"", "ls ../../data", "--read " + data + ","},
		{"", "~/data/tool", "--read " + data + "/tool"},
		{"", "echo >~/data/new", "--write " + data + "."},
		{"", "bash -c 'echo >~/data/new'", "--write " + data + "."},
		{"--read ~/data", "rm ~/data/tool", "--write " + data + "."},
		{"--read ~/data", "cp plain ~/data/tool", "--write " + data + "/tool."},
		{"", "mkdir -p ~/.tool/state", "once it exists, the user can allow it by starting issuer run with --write " + u.home + "/.tool."},
		{"", "touch /tmp/issuer-test", "use $TMPDIR"},
		{"", "cat ~/.ssh/config", "--expose " + u.home + "/.ssh/config"},
		{"", "cat ~/.npmrc", "--expose " + u.home + "/.npmrc"},
		{"--hide $PWD/secret", "touch new", "nothing be added"},
		{"", `node -e 'fs.readFileSync(os.homedir() + "/data/tool")'`, "--read " + data + "/tool"},
		{"", `node -e 'fs.mkdirSync(os.homedir() + "/data/new")'`, "--write " + data + "."},
		{"", `python -c 'import sys; open(sys.argv[1], "w")' ~/data/new`, "--write " + data + "."},
		{"", "python ~/data/tool", "--read " + data + "/tool"},
		{"", "echo OSError: out of pty devices", "--write /dev/pts"},
		{"--write /dev/pts", "echo OSError: out of pty devices", ""},
		{"", "gofmt ~/data/tool", "--read " + data + "/tool"},
		{"", "echo package a >a.go; GOCACHE=~/data/cache go build a.go", "--write " + data + "."},
		{"", "git init ~/data/new", "--write " + data + "."},
		{"", "git config --file ~/data/tool --list", "--read " + data + "/tool"},

		{"", "./plain", ""},
		{"", "bash -lc true", ""},
		{"", "cat /proc/1/environ", ""},
		{"", "echo cat: plain: Permission denied; echo cat: /etc/passwd: Permission denied", ""},
		{"", "echo ERROR: permission denied for table salaries; echo ~/data/tool was denied", ""},
		{"--unconfined", "echo cat: ~/data/tool: Permission denied", ""},
	} {
		u.explained(c[0], c[1], c[2])
	}
	u.env = append(u.env, "AS_NOBODY=1")
	u.explained("--env AS_NOBODY", "echo cat: /etc/shadow: Permission denied; echo mkdir /usr/new: permission denied", "")
}

func TestAFailedRunHintsOnlyWhereThatIsUseful(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "script", "util-linux")
	u := developer(t)
	u.files("~/data/tool", "#!/bin/sh\n")
	u.sh(126, "$RUN sh -c '~/data/tool'", "--read PATH")
	u.sh(1, "script -qec '$RUN false' /dev/null", "--read PATH")
	if out := u.sh(1, "$RUN false") + u.sh(0, "script -qec '$RUN true' /dev/null"); strings.Contains(out, "--read") {
		t.Error(out)
	}
}
