package aws

import (
	"fmt"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/expect"
)

const page = "../../docs/aws.md"

func TestTheExampleInTheDocs(t *testing.T) {
	const rest = `url: https://issuer.example.com
providers:
  - {name: corp, for: principal, issuer: https://idp.example.com, audience: issuer}
  - {name: fleet, for: agent, issuer: https://k8s.example.com, audience: issuer}
`
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "policy.cedar"), "permit (principal, action, resource);")
	example := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(readFile(t, page))[1]
	loaded, err := config.Load(writeFile(t, filepath.Join(dir, "issuer.yaml"), rest+example),
		config.Options{Drivers: map[string]func() backends.Driver{"aws": func() backends.Driver { return &Config{} }}})
	expect.OK(t, err)

	f := newFixture(t)
	documented := loaded.Backends[0].Driver.(*Config)
	documented.Endpoint, documented.CredentialsFile = f.config.Endpoint, f.config.CredentialsFile
	b := open(t, documented, f.env)
	get := issue(t, b, subject(loaded.Actions[0], "2026/q1.csv", f.Now).Request(t))
	req := f.request()
	req.Grant, err = loaded.Actions[1].Grant.Render(binding.Args{"folder": "2026/"})
	expect.OK(t, err)
	list := issue(t, b, req)
	lists := func(prefix, from string) bool {
		return f.aws.Try(list.keys(), "s3:ListBucket", reports, "s3:prefix", prefix, "aws:SourceIp", from) == nil
	}
	if !f.works(get) || !lists("2026/", "203.0.113.5") {
		t.Error("a documented grant was refused")
	}
	if f.works(list) || lists("2025/", "203.0.113.5") || lists("2026/", "192.0.2.1") {
		t.Error("a documented grant allows too much")
	}
}

func TestTheDocsHaveEverySettingAndTheRolesRoom(t *testing.T) {
	text := readFile(t, page)
	for field := range reflect.TypeFor[Config]().Fields() {
		if key := field.Tag.Get("yaml"); field.Tag.Get("doc") == "" || !strings.Contains(text, "| `"+key+"` |") {
			t.Errorf("%s needs a doc tag, and a row in %s", key, page)
		}
	}
	each := wish{Lease: strings.Repeat("l", 20)}.terms()[2].size()
	if want := fmt.Sprintf("holds %d single leases at a time, at %d characters", (maxInlinePolicies-frameSize())/each, each); !strings.Contains(text, want) {
		t.Errorf("%s should say that a role %s", page, want)
	}
}
