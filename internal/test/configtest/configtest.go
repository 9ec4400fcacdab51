// Package configtest loads the config on a backend's page of the manual. It is apart
// from docstest, which the tests of packages that config imports also use.
package configtest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

// preamble is what a config needs beside backends and actions.
const preamble = `url: https://issuer.example.com
providers:
  - {name: corp, for: principal, issuer: https://idp.example.com, audience: issuer}
  - {name: fleet, for: agent, issuer: https://k8s.example.com, audience: issuer}
`

// Load loads the first config of a page that is named after its type of backend. The
// backend's section is decoded into driver. Each of actions names one more, from a later example on the page.
func Load(t testing.TB, page docstest.Page, driver backends.Driver, actions ...string) *config.Config {
	t.Helper()
	return LoadAs(t, page, strings.TrimSuffix(filepath.Base(page.Path()), ".md"), driver, actions...)
}

// LoadAs is Load for a page with another name.
func LoadAs(t testing.TB, page docstest.Page, backendType string, driver backends.Driver, actions ...string) *config.Config {
	t.Helper()
	text := preamble + page.Example(t, "backends:")
	for _, action := range actions {
		text += strings.TrimPrefix(page.Example(t, "- name: "+action), "actions:\n")
	}
	dir := t.TempDir()
	path := filepath.Join(dir, "issuer.yaml")
	expect.OK(t, os.WriteFile(path, []byte(text), 0o600))
	expect.OK(t, os.WriteFile(filepath.Join(dir, "policy.cedar"), []byte("permit (principal, action, resource);"), 0o600))
	loaded, err := config.Load(path, config.Options{
		Drivers: map[string]func() backends.Driver{backendType: func() backends.Driver { return driver }},
	})
	expect.OK(t, err)
	return loaded
}
