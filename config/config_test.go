package config_test

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/policy"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// shelf is a driver whose grants are lists of templates.
type shelf struct {
	KeyFile setting.File `yaml:"key_file" doc:"Its key."`
}

func (s *shelf) Validate() error {
	if s.KeyFile == "" {
		return setting.Errorf("key_file", "is missing")
	}
	return nil
}

func (*shelf) NewGrant() backends.Grant { return &shelfGrant{} }

func (*shelf) Open(context.Context, backends.Env) (backends.Backend, error) {
	return nil, errors.New("loading must not open a backend")
}

type shelfGrant struct {
	Paths []string `yaml:"paths" doc:"What may be read."`
}

func (g *shelfGrant) Compile(action *binding.Action) (used []string, err error) {
	for _, path := range g.Paths {
		template, err := binding.ParseTemplate(path, action)
		if err != nil {
			return nil, setting.Errorf("paths[0]", "%v", err)
		}
		used = append(used, template.Names()...)
	}
	return used, nil
}

func (g *shelfGrant) Render(binding.Args) (json.RawMessage, error) { return json.Marshal(g.Paths) }

var drivers = map[string]func() backends.Driver{"shelf": func() backends.Driver { return &shelf{} }}

const goodFile = `providers:
  - {name: corp, for: principal, issuer: https://idp.example.com/, audience: issuer}
backends:
  - {name: books, type: shelf, key_file: absent.key}
actions:
  - name: book.get
    backend: books
    ttl: 2m
    args:
      - {name: title, type: path, example: a/b}
      - {name: page, type: int, advisory: true, example: 7}
    grant:
      paths:
        - "books/{title}"
`

const goodPolicy = `permit (principal == Principal::"corp:alice", action == Action::"book.get", resource);` + "\n"

// write makes conf/issuer.yaml and its policy in a new working folder.
func write(t *testing.T, file, rules string) string {
	t.Helper()
	t.Chdir(t.TempDir())
	if err := errors.Join(os.Mkdir("conf", 0o700),
		os.WriteFile("conf/issuer.yaml", []byte(file), 0o600), os.WriteFile("conf/policy.cedar", []byte(rules), 0o600)); err != nil {
		t.Fatal(err)
	}
	return "conf/issuer.yaml"
}

func load(t *testing.T, file, rules string, overrides map[string]string) (*config.Config, error) {
	return config.Load(write(t, file, rules), config.Options{Drivers: drivers, Overrides: overrides})
}

func TestLoad(t *testing.T) {
	for name, save := range map[string]func(string) string{
		"clean":   func(s string) string { return s },
		"Notepad": func(s string) string { return "\ufeff" + strings.ReplaceAll(strings.TrimSpace(s), "\n", "\r\n") },
	} {
		t.Run(name, func(t *testing.T) {
			c, err := load(t, save(goodFile), save(goodPolicy), nil)
			if err != nil {
				t.Fatal(err)
			}
			dir, _ := filepath.Abs("conf")
			in := func(name string) setting.File { return setting.File(filepath.Join(dir, name)) }
			got := []any{c.Path, c.URL, c.DataDir, c.Sessions, c.Backends, c.Actions[0].Grant, c.Catalogue["book.get"].TTL, c.Providers[0].Issuer}
			want := []any{
				string(in("issuer.yaml")), "http://127.0.0.1:8400", in("data"),
				config.Sessions{IdleTimeout: 30 * time.Minute, MaxLifetime: 12 * time.Hour, MaxDepth: 3},
				[]config.Backend{{Name: "books", Type: "shelf", Driver: &shelf{KeyFile: in("absent.key")}}},
				&shelfGrant{Paths: []string{"books/{title}"}}, 2 * time.Minute, "https://idp.example.com/",
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Error(diff)
			}
			call := binding.Call{Type: "book.get", Args: binding.Args{"title": "a", "page": int64(1)}}
			for principal, want := range map[string]bool{"corp:alice": true, "corp:bob": false} {
				if d, err := c.Policy.Decide(policy.Request{Principal: principal, Call: call}); err != nil || d.Allow != want {
					t.Errorf("%s: %+v, %v", principal, d, err)
				}
			}
		})
	}
}

func TestASectionKeepsTheDefaultsThatItLeavesOut(t *testing.T) {
	c, err := load(t, "audit: {checkpoint_every: 5s}\napprovals: {max_pending: 1}\nconsole:\ntelemetry: {traces_ratio: 0}", "", nil)
	if err != nil {
		t.Fatal(err)
	}
	got := []any{c.Audit.CheckpointEvery, c.Audit.Retention, c.Approvals.MaxPending, c.Approvals.MaxPerHour, c.Console.SignInLifetime, c.Telemetry.TracesRatio}
	if diff := cmp.Diff([]any{5 * time.Second, 2160 * time.Hour, 1, 60, time.Hour, 0.0}, got); diff != "" {
		t.Error(diff)
	}
}

func TestURL(t *testing.T) {
	const tls = "\ntls: {cert_file: c, key_file: k}"
	for file, want := range map[string]string{
		"listen: '[::1]:9'":                                  "http://[::1]:9",
		"listen: localhost:9" + tls:                          "https://localhost:9",
		"url: HTTPS://a.example/":                            "https://a.example",
		"url: https://a.example\nlisten: :443" + tls:         "https://a.example",
		"url: http://a\nlisten: :80\nallow_plain_http: true": "http://a",
	} {
		if c, err := load(t, file, "", nil); err != nil || c.URL != want {
			t.Errorf("%s: got %+v, %v; want %s", file, c, err, want)
		}
	}
}

func edit(old, replacement string) string { return strings.Replace(goodFile, old, replacement, 1) }

func TestEachMistakeIsOneFaultOnItsLine(t *testing.T) {
	for file, want := range map[string]string{
		edit("2m", "900"):                       "8: actions[0].ttl: 900 has no unit; write 900s or 15m",
		edit("2m", "2h"):                        "8: actions[0].ttl: 2h0m0s is out of range",
		edit("ttl:", "tll:"):                    "8: actions[0].tll: is not a known key; did you mean ttl?",
		edit("type: shelf", "type: shelve"):     `4: backends[0].type: "shelve" is not a type of backend; did you mean shelf?`,
		edit("key_file", "keyfile"):             "4: backends[0].keyfile: is not a known key; did you mean key_file?",
		edit(", key_file: absent.key", ""):      "4: backends[0].key_file: is missing",
		edit("backend: books", "backend: book"): `7: actions[0].backend: there is no backend "book"; did you mean books?`,
		edit("paths:", "path:"):                 "13: actions[0].grant.path: is not a known key",
		edit("{title}", "{titel}"):              "14: actions[0].grant.paths[0]: {titel}",
		edit("{title}", "all"):                  "10: actions[0].args[0]: the grant does not use title",
		edit("advisory: true, ", ""):            "11: actions[0].args[1]: the grant does not use page",
		edit("a/b", "../b"):                     "10: actions[0].args[0].example: must be a relative path",
		edit("example: 7", "example: x"):        "11: actions[0].args[1].example: must be a whole number",
		edit("actions:", "  - {name: books, type: shelf, key_file: k}\nactions:"):                    `5: backends[1].name: "books" is used twice`,
		edit("backends:", "  - {name: corp, for: agent, issuer: https://b, audience: b}\nbackends:"): `3: providers[1].name: "corp" is used twice`,
		goodFile + "  - {name: book.get, backend: books}":                                            `15: actions[1].name: "book.get" is used twice`,
		goodFile + "url: https://a.example/issuer":                                                   "15: url: must not have a path",
		goodFile + "url: https://a.example?":                                                         "15: url: must not have a path, query",
		goodFile + "url: a.example":                                                                  "15: url: is not a URL",
		goodFile + "url: http://a.example":                                                           "15: url: http://a.example is plain HTTP off loopback",
		goodFile + "url: http://localhost\ntls: {cert_file: c, key_file: k}":                         "15: url: is http, but the server speaks TLS",
		goodFile + "listen: :80\nallow_plain_http: true":                                             "1: url: is missing",
		goodFile + "listen: 0.0.0.0:80\nurl: https://a.example":                                      "15: listen: 0.0.0.0:80 would serve plain HTTP off loopback",
		goodFile + "listen: 8400":                                                                    "15: listen: is not a host and port",
		goodFile + "listen: localhost:99999":                                                         "15: listen: is not a host and port",
		goodFile + "tls: {cert_file: c}":                                                             "15: tls.key_file: is missing",
		goodFile + "log_level: warning":                                                              "15: log_level: is not a level; did you mean warn?",
		goodFile + "data_dir: ''":                                                                    "15: data_dir: is empty",
		goodFile + "policy: absent.cedar":                                                            "15: policy: open ",
		goodFile + "store: issuer.db":                                                                "15: store: is not a postgres:// URL",
		goodFile + "limits:\n  backend_calls: 0":                                                     "16: limits.backend_calls: 0 is too small",
		goodFile + "sessions: {idle_timeout: 0s}":                                                    "15: sessions.idle_timeout: 0s is too short",
		goodFile + "sessions: {max_depth: 5}":                                                        "15: sessions.max_depth: 5 is out of range",
		goodFile + "audit: {retention: 0s}":                                                          "15: audit.retention: 0s is too short",
		goodFile + "audit: {checkpoint_every: 0s}":                                                   "15: audit.checkpoint_every: 0s is out of range",
		goodFile + "approvals: {timeout: 0s}":                                                        "15: approvals.timeout: 0s is out of range",
		goodFile + "approvals: {max_pending: 0}":                                                     "15: approvals.max_pending: must be 1 or more",
		goodFile + "approvals: {max_per_hour: 0}":                                                    "15: approvals.max_per_hour: must be 1 or more",
		goodFile + "console: {sign_in_lifetime: 0s}":                                                 "15: console.sign_in_lifetime: 0s is out of range",
	} {
		_, err := load(t, file, goodPolicy, nil)
		if err == nil || !strings.HasPrefix(err.Error(), "conf/issuer.yaml:"+want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("\n got %v\nwant %s", err, want)
		}
	}
}

func TestFaultsOfBothFilesComeTogether(t *testing.T) {
	_, err := load(t, "lisen: x\n"+edit("{title}", "all")+"limits: {backend_calls: -1}", strings.Replace(goodPolicy, "corp:", "crop:", 1), nil)
	if err == nil {
		t.Fatal("loaded")
	}
	var places []string
	for line := range strings.Lines(err.Error()) {
		places = append(places, strings.Fields(line)[0])
	}
	if want := []string{"conf/issuer.yaml:1:", "conf/issuer.yaml:11:", "conf/issuer.yaml:16:", "conf/policy.cedar:1:"}; !slices.Equal(places, want) {
		t.Error(err)
	}
}

func TestNoFaultShowsThePassword(t *testing.T) {
	const planted = "hunter2"
	url := "postgres://u:" + planted + "@db/x"
	for _, file := range []string{
		"store: " + url + "%zz", "store: my" + url, "store: [" + url + "]", "store: host=db password=" + planted,
		"stor: " + url, "store:" + url, "{store:" + url + "}", "store: " + url + "\nstore: " + url, "store: \"" + url,
		"url: " + url, "listen: " + url, "log_level: " + url, "allow_plain_http: true\n  store:" + url,
		"sessions: {idle_timeout: 'postgres://u:" + planted + strings.Repeat("x", 99) + "@db'}",
	} {
		if _, err := load(t, file, "", nil); err == nil || strings.Contains(err.Error(), planted) {
			t.Errorf("%s: %v", file, err)
		}
	}
	if c, err := load(t, "store: "+url, "", nil); err != nil || c.Store != url {
		t.Error(err)
	}
}

func TestAKeyPastedInPlaceOfItsPathIsNotShown(t *testing.T) {
	const planted = "c2VjcmV0"
	for _, value := range []string{"|\n    " + planted + "\n    AAAA", "-----BEGIN KEY----- " + planted} {
		_, err := load(t, "tls:\n  cert_file: c\n  key_file: "+value, "", nil)
		if err == nil || !strings.Contains(err.Error(), ":3: tls.key_file: looks like a file's text") || strings.Contains(err.Error(), planted) {
			t.Errorf("%s: %v", value, err)
		}
	}
}

func TestOverrides(t *testing.T) {
	c, err := load(t, "listen: 127.0.0.1:1\nlog_level: warn\nsessions: {max_lifetime: 1h}", "", map[string]string{
		"listen": "127.0.0.1:2", "log_level": "", "data_dir": "state", "sessions.idle_timeout": "1m", "sessions.max_depth": "0",
	})
	if err != nil {
		t.Fatal(err)
	}
	state, _ := filepath.Abs("state")
	want := []any{"http://127.0.0.1:2", "warn", state, config.Sessions{IdleTimeout: time.Minute, MaxLifetime: time.Hour, MaxDepth: 0}}
	if diff := cmp.Diff(want, []any{c.URL, c.LogLevel, string(c.DataDir), c.Sessions}); diff != "" {
		t.Error(diff)
	}
	for key, want := range map[string]string{
		"sessions.idle_timeout": "flag or variable: sessions.idle_timeout: 600 has no unit; write 600s or 10m",
		"listen":                "flag or variable: listen: is not a host and port",
		"actions":               `"actions" cannot be set by a flag or variable`,
	} {
		if _, err := load(t, "", "", map[string]string{key: "600"}); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: %v", key, err)
		}
	}
}

func TestAnOverrideLosesItsLineEnd(t *testing.T) {
	const url = "postgres://issuer@db/issuer"
	if c, err := load(t, "", "", map[string]string{"store": url + "\r\n"}); err != nil || c.Store != url {
		t.Error(err)
	}
	if c, err := load(t, goodFile+"\nstore: "+url, goodPolicy, map[string]string{"store": "\n"}); err != nil || c.Store != url {
		t.Errorf("a blank line replaced the file's store: %v", err)
	}
	if _, err := load(t, "", "", map[string]string{"store": url + "\n" + url}); err == nil {
		t.Error("two lines were taken for one URL")
	}
}

func TestUnreadableFiles(t *testing.T) {
	if _, err := config.Load(filepath.Join(t.TempDir(), "absent.yaml"), config.Options{}); !errors.Is(err, fs.ErrNotExist) {
		t.Error(err)
	}
	if _, err := load(t, strings.Repeat("#", setting.MaxFileBytes+1), "", nil); err == nil || !strings.Contains(err.Error(), "larger than 4 MiB") {
		t.Error(err)
	}
}
