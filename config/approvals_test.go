package config_test

import (
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/config"
)

func TestApprovalsAndAdminsAreChecked(t *testing.T) {
	const base = `providers:
  - {name: corp, for: principal, issuer: "https://corp.example.com", audience: issuer}
  - {name: fleet, for: agent, issuer: "https://fleet.example.com", audience: issuer}
  - {name: ops, for: admin, issuer: "https://ops.example.com", audience: issuer, match: [{claim: groups, value: sre}]}
backends: [{name: mail, type: token, audience: "https://mail.example.com"}]
actions: [{name: send, backend: mail}]
`
	for text, want := range map[string]string{
		"admins: [ops:sre]\napprovals: {approvers: [{who: ops:leads, actions: send}], webhook: {url_file: url, format: slack}}": "",

		"admins: [ops:a, sre]":                                             `:7: admins[1]: "sre" lacks a provider`,
		"admins: corp:sre":                                                 `"corp" is not a provider for: admin`,
		"approvals: {approvers: [{who: [fleet:bot]}]}":                     `approvers[0].who[0]: "fleet" is not a provider`,
		"approvals: {approvers: [{who: ops:a}]}":                           "admins: is missing",
		"admins: [group:ops:sre]":                                          "",
		"admins: [group:sre]":                                              "lacks a provider",
		"approvals: {approvers: [{actions: [send]}]}":                      "names nobody",
		"approvals: {approvers: [{who: ops:a, actions: []}]}":              "actions: is empty",
		"approvals: {approvers: [{who: ops:a, actions: [sned]}]}":          `there is no action "sned"`,
		"approvals: {webhook: {format: slack}}":                            "give either url",
		"approvals: {webhook: {url_file: url}}":                            "secret_file: is missing",
		"approvals: {webhook: {url_file: url, format: teams}}":             "is not a format",
		"approvals: {webhook: {url: 'http://example.com', format: slack}}": "plain HTTP",
	} {
		_, err := config.Load(write(t, base+text, ""), config.Options{Drivers: realDrivers})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestAPersonIsNotAGroupOfTheSameName(t *testing.T) {
	cfg := &config.Config{Admins: []string{"group:ops:sre", "ops:carol"}}
	for _, c := range []struct {
		name, group string
		want        bool
	}{{"ops:sam", "ops:sre", true}, {"ops:carol", "ops:x", true}, {"ops:sre", "ops:x", false}, {"ops:sam", "ops:carol", false}} {
		if cfg.MayAdminister(binding.Identity{Name: c.name, Groups: []string{c.group}}) != c.want {
			t.Errorf("%+v", c)
		}
	}
}
