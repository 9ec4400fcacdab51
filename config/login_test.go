package config_test

import (
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/config"
)

func TestLoginIsChecked(t *testing.T) {
	const base = `providers:
  - {name: corp, for: principal, issuer: "https://idp.example.com", audience: issuer}
  - {name: rest, for: principal, issuer: "https://idp.example.com", audience: issuer}
  - {name: local, for: principal, issuer: laptop, audience: issuer, jwks_file: keys.json}
  - {name: fleet, for: agent, issuer: "https://idp.example.com", audience: agents}
  - {name: ops, for: admin, issuer: "https://idp.example.com", audience: admins, match: [{claim: groups, value: sre}]}
backends: [{name: mail, type: token, audience: "https://mail.example.com"}]
actions: [{name: send, backend: mail}]
login: `
	const people = "{provider: corp, client_id: cli, "
	for text, want := range map[string]string{
		people + "redirect_uris: ['http://localhost:8250/cb'], prompt: login, admin: {provider: ops, client_id: admins}}": "",

		"{client_id: cli}":                                          "login.provider: is missing",
		"{provider: corp}":                                          "login.client_id: is missing",
		"{provider: ops, client_id: cli}":                           `"ops" is not a provider for principals`,
		"{provider: rest, client_id: cli}":                          "rest comes after corp",
		"{provider: local, client_id: cli}":                         "is not an https URL",
		"{provider: corp, client_id: admins}":                       "is the audience of the admin provider ops",
		"{provider: corp, client_id: agents}":                       "is the audience of the agent provider fleet",
		people + "scopes: ['a b']}":                                 "single words",
		people + "prompt: none}":                                    "is not a prompt",
		people + "redirect_uris: ['http://example.com/']}":          "is not an http address on loopback",
		people + "admin: {provider: ops}}":                          "login.admin.client_id: is missing",
		people + "admin: {provider: corp, client_id: other}}":       `"corp" is not a provider for admins`,
		people + "admin: {provider: ops, client_id: cli}}":          "is the same as login.client_id",
		people + "admin: {provider: ops, client_id: issuer}}":       "is the audience of the principal provider corp",
		people + "}\nconsole: {provider: ops, client_id: cli}":      "is the console's client",
		people + "}\nconsole: {provider: ops, client_id: anything}": "",
	} {
		_, err := config.Load(write(t, base+text, ""), config.Options{Drivers: realDrivers})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
