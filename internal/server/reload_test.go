package server_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

const forbidReading = servertest.PermitAll + `forbid (principal, action == Action::"thread.read", resource);` + "\n"

func expectReading(t *testing.T, turn *client.Turn, reason string) {
	t.Helper()
	if _, err := turn.Acquire(t.Context(), readThread); client.Reason(err) != reason || reason == "" && err != nil {
		t.Fatalf("got %v, want the reason %q", err, reason)
	}
}

func expectRefusedReload(t *testing.T, site *servertest.Site, want string) {
	t.Helper()
	if err := site.Server.Reload(); err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want %q", err, want)
	}
}

func TestReloadKeepsTheOldRulesOverABadFile(t *testing.T) {
	t.Parallel()
	site := servertest.Start(t, servertest.Options{Policy: forbidReading})
	_, turn := site.Turn(t, nil)
	site.Write(t, "policy.cedar", servertest.PermitAll+"permit (")
	expectRefusedReload(t, site, "policy.cedar")
	expectReading(t, turn, "policy_denied")
	awaitText(t, site.Log, "cannot reload")
	awaitMetric(t, site, "issuer_config_reload_failures_total", 1)
	awaitMetric(t, site, "issuer_config_last_reload_successful", 0)

	site.Write(t, "policy.cedar", servertest.PermitAll)
	expect.OK(t, site.Server.Reload())
	expectReading(t, turn, "")
	awaitMetric(t, site, "issuer_config_last_reload_successful", 1)
}

func TestReloadAppliesAdminsAndReportsWhatNeedsARestart(t *testing.T) {
	t.Parallel()
	site := servertest.Start(t, servertest.Options{YAML: servertest.Mail + "admins: [ops:root]\n"})
	if got := site.Admin(t, http.MethodGet, "/v1/admin/leases", nil, nil); got != http.StatusOK {
		t.Fatal(got)
	}
	editConfig(t, site, strings.NewReplacer("ops:root]", "ops:other]\nstore: postgres://u:hunter2@db.example.com/d\ntrusted_proxies: [127.0.0.0/8]").Replace)
	for range 2 { // The second would find no difference if the first had taken the values.
		expect.OK(t, site.Server.Reload())
		awaitMetric(t, site, "issuer_config_restart_needed", 1)
	}
	if got := site.Admin(t, http.MethodGet, "/v1/admin/leases", nil, nil); got != http.StatusForbidden {
		t.Errorf("a removed admin got %d", got)
	}
	if log := site.Log(); !strings.Contains(log, `keys="[trusted_proxies store]"`) || strings.Contains(log, "hunter2") {
		t.Error("the log must name the keys, and not their values")
	}
}

func TestReloadRefusesWhatTheRunningPartsCannotHonour(t *testing.T) {
	t.Parallel()
	for want, edit := range map[string][]string{
		`settings of backend "mail" have changed`: {"https://mail.example.com", "https://post.example.com"},
		"restart to add a backend":                {"actions:\n", "  - {name: crm, type: token, audience: crm}\nactions:\n  - {name: crm.read, backend: crm}\n"},
		"the claims of a provider have changed":   {"name: corp,", "name: corp, claims: [{name: tenant}],"},
		"restart to change providers":             {"name: corp,", "name: firm,", "corp:bob", "firm:bob"},
	} {
		site := servertest.Start(t, servertest.Options{})
		_, turn := site.Turn(t, nil)
		editConfig(t, site, strings.NewReplacer(edit...).Replace)
		site.Write(t, "policy.cedar", strings.NewReplacer(edit...).Replace(`permit (principal == Principal::"corp:bob", action, resource);`))
		expectRefusedReload(t, site, want)
		expectReading(t, turn, "")
	}
}

func TestALeaseOutlastsItsActionAndHoldsItsBackend(t *testing.T) {
	t.Parallel()
	mail := &remoteMail{}
	site := servertest.Start(t, mail.options())
	_, turn := site.Turn(t, nil)
	lease, err := turn.Acquire(t.Context(), readThread)
	expect.OK(t, err)
	sibling, err := turn.Acquire(t.Context(), client.Call{Action: "contacts.read"})
	expect.OK(t, err)

	editConfig(t, site, strings.NewReplacer("thread.read", "thread.open").Replace)
	expect.OK(t, site.Server.Reload())
	if _, err := turn.Acquire(t.Context(), readThread); client.Reason(err) == "" {
		t.Errorf("a removed action got %v", err)
	}
	servertest.Release(t, lease)
	if _, revoked := mail.revoked.Load(lease.ID); !revoked || site.Active(t, lease.Token) || !site.Active(t, sibling.Token) {
		t.Error("the release must end its own lease, and no other")
	}

	editConfig(t, site, strings.NewReplacer("name: mail,", "name: post,").Replace)
	editConfig(t, site, func(text string) string { return text[:strings.Index(text, "actions:")] })
	site.Write(t, "policy.cedar", "// Nothing is allowed.\n")
	expectRefusedReload(t, site, `backend "mail" is not in the config, but has leases`)
	servertest.Release(t, sibling)
	expect.OK(t, site.Server.Reload())
}

func TestReloadFollowsAConfigMapSwap(t *testing.T) {
	t.Parallel()
	site := servertest.New(t, servertest.Options{YAML: servertest.Mail + "policy: mounted.cedar\n"})
	in := func(name string) string { return filepath.Join(site.Dir, name) }
	swap := func(version, policy string) {
		expect.OK(t, os.Mkdir(in(version), 0o700))
		site.Write(t, version+"/policy", policy)
		expect.OK(t, os.Symlink(version, in("..data_tmp")))
		expect.OK(t, os.Rename(in("..data_tmp"), in("..data")))
	}
	swap("..1", forbidReading)
	expect.OK(t, os.Symlink("..data/policy", in("mounted.cedar")))
	site.Start(t)
	_, turn := site.Turn(t, nil)
	expectReading(t, turn, "policy_denied")
	swap("..2", servertest.PermitAll)
	awaitText(t, site.Log, "reloaded the config")
	expectReading(t, turn, "")
}

func TestAHalfWrittenFileIsNotTakenUp(t *testing.T) {
	t.Parallel()
	for name, half := range map[string]func(*testing.T, *servertest.Site){
		"policy":       func(t *testing.T, site *servertest.Site) { site.Write(t, "policy.cedar", servertest.PermitAll) },
		"empty policy": func(t *testing.T, site *servertest.Site) { site.Write(t, "policy.cedar", "") },
		"config": func(t *testing.T, site *servertest.Site) {
			info, err := os.Stat(site.ConfigPath)
			expect.OK(t, err)
			expect.OK(t, os.Truncate(site.ConfigPath, info.Size()-int64(len("admins: [ops:root]\n"))))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			site := servertest.Start(t, servertest.Options{YAML: servertest.Mail + "admins: [ops:root]\n", Policy: forbidReading})
			_, turn := site.Turn(t, nil)
			half(t, site)
			awaitText(t, site.Log, "may be half-written")
			expectReading(t, turn, "policy_denied")
			_, err := turn.Acquire(t.Context(), client.Call{Action: "contacts.read"})
			expect.OK(t, err)
			if status, _ := fetch(t, http.MethodGet, site.URL+"/v1/admin/blocks", "Bearer "+site.Token(t, "ops:intern").Reveal()); status != http.StatusForbidden {
				t.Errorf("someone who is no admin got %d", status)
			}

			editConfig(t, site, func(text string) string { return text })
			site.Write(t, "policy.cedar", "// Whole.\n"+servertest.PermitAll)
			awaitText(t, site.Log, "reloaded the config")
			expectReading(t, turn, "")
		})
	}
}
