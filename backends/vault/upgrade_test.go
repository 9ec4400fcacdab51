package vault_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

// releaseWithoutGuard is the last one whose setup made no role jit-guard.
const releaseWithoutGuard = "f4fca44"

func TestSetupOfAnEarlierReleaseWorksAndARerunCuresIt(t *testing.T) {
	t.Parallel()
	s, dir := stack{vaulttest.Start(t)}, t.TempDir()
	config := s.Config(t)
	config.Mount, config.TokenFile = "old", setting.File(filepath.Join(dir, "token"))
	backend := strings.Replace(s.BackendYAML, `"`+s.TokenFile+`"`, "token, mount: old", 1)
	for name, text := range map[string]string{
		"policy.cedar": "permit (principal, action, resource);",
		"issuer.yaml": `url: https://issuer.example.com
providers:
  - {name: corp, for: principal, issuer: https://idp.example.com, audience: issuer}
  - {name: fleet, for: agent, issuer: https://k8s.example.com, audience: issuer}
backends: [` + backend + `]
actions: [{name: orders.read, backend: db, grant: {` + readGrant + `}}]`,
	} {
		expect.OK(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	//nolint:gosec // The test built it.
	printed, err := exec.Command(testenv.BuildCommit(t, releaseWithoutGuard), "setup", "vault", "--json", "-c", filepath.Join(dir, "issuer.yaml")).Output()
	expect.OK(t, err)
	var old struct{ Steps []backends.Step }
	expect.OK(t, json.Unmarshal(printed, &old))
	s.Apply(t, old.Steps)

	b, actions := open(t, config), catalogue(t, readGrant)
	wantFindings(t, b, actions, "no login of role jit-guard", "set restrict_public")
	before, across := issue(t, b, vaulttest.Role), issue(t, b, vaulttest.Role)
	running, runningAcross := s.startQuery(t, before), s.startQuery(t, across)
	wantCaveat(t, mustRevoke(t, b, before.Handle, backends.Verified), "")
	expect.Error(t, <-running, terminated)

	config.RestrictPublic = true
	steps, err := config.Setup(actions)
	expect.OK(t, err)
	for _, step := range steps[:2] {
		if out, err := s.Run(step); err != nil {
			t.Fatalf("%s: %v\n%s", step.Name, err, out)
		}
	}
	b = open(t, config)
	wantFindings(t, b, actions)
	wantCaveat(t, mustRevoke(t, b, across.Handle, backends.Verified), "")
	expect.Error(t, <-runningAcross, terminated)
	s.wantGone(t, before, across)
}
