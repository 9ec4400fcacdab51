// Package docstest gives a backend's tests the examples on its page of the docs.
package docstest

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/expect"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/testenv"
)

// preamble is what a config needs beside backends and actions.
const preamble = `url: https://issuer.example.com
providers:
  - {name: corp, for: principal, issuer: https://idp.example.com, audience: issuer}
  - {name: fleet, for: agent, issuer: https://k8s.example.com, audience: issuer}
`

var fencedBlock = regexp.MustCompile("(?s)```\\w+\n(.*?)```")

// Page is a type of backend, which is also the name of its page: "aws" for docs/aws.md.
type Page string

// Text returns the whole page.
func (p Page) Text(t testing.TB) string {
	t.Helper()
	text, err := setting.File(filepath.Join(testenv.Root(), "docs", string(p)+".md")).Read()
	expect.OK(t, err)
	return string(text)
}

// Example returns the first fenced block that holds the phrase.
func (p Page) Example(t testing.TB, phrase string) string {
	t.Helper()
	for _, block := range fencedBlock.FindAllStringSubmatch(p.Text(t), -1) {
		if strings.Contains(block[1], phrase) {
			return block[1]
		}
	}
	t.Fatalf("no example in docs/%s.md holds %q", p, phrase)
	return ""
}

// Load loads the page's first config, whose one backend is decoded into driver.
func (p Page) Load(t testing.TB, driver backends.Driver) *config.Config {
	t.Helper()
	dir := t.TempDir()
	path := filepath.Join(dir, "issuer.yaml")
	expect.OK(t, os.WriteFile(path, []byte(preamble+p.Example(t, "backends:")), 0o600))
	expect.OK(t, os.WriteFile(filepath.Join(dir, "policy.cedar"), []byte("permit (principal, action, resource);"), 0o600))
	loaded, err := config.Load(path, config.Options{
		Drivers: map[string]func() backends.Driver{string(p): func() backends.Driver { return driver }},
	})
	expect.OK(t, err)
	return loaded
}
