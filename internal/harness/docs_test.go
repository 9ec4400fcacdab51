package harness_test

import (
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

const execPage = docstest.Page("reference/exec.md")

// initialise runs issuer init in the working folder.
func (u *user) initialise() {
	u.sh(0, "issuer init")
	u.usePort("issuer.yaml")
}

// usePort moves a new config to a free port.
func (u *user) usePort(config string) {
	u.sh(0, "sed -i s/127.0.0.1:8400/"+testenv.FreeAddr(u.t)+"/ "+config)
}

// standIn puts a script on the PATH, in the place of a program that cannot run here.
func (u *user) standIn(name, script string) {
	u.sh(0, "mkdir -p ~/bin; cat >~/bin/"+name+" <<'END'\n#!/bin/sh -e\n"+script+"\nEND\nchmod +x ~/bin/"+name)
	u.env = append(u.env, strings.Replace(u.env[0], "=", "="+u.home+"/bin:", 1))
}

func TestTheSandboxGuide(t *testing.T) {
	t.Parallel()
	u, _ := mailUser(t, nil)
	u.standIn("sandlock", `test -z "$ISSUER_ACCESS_TOKEN"; cat <&3 >saved; echo "$@"`)
	u.sh(0, docstest.Page("guides/sandbox.md").Example(t, "--fd 3"), "mail=fd:3")
	if token := u.read("saved"); !strings.HasPrefix(token, "eyJ") || u.alive(token) {
		t.Error("the sandbox did not get a token that ended with it")
	}
}
