// Package servertest runs the real server for tests, with identities of its own:
// the providers corp (principals), fleet (agents), open (agents without keys) and
// ops (admins).
package servertest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

const (
	// MailSecret is what the file mail-secret holds.
	MailSecret = "introspection-secret-of-mail" //nolint:gosec // For tests.
	// Mail is the default Options.YAML.
	Mail = `backends:
  - {name: mail, type: token, audience: https://mail.example.com, introspection_secret_file: mail-secret}
actions:
  - {name: thread.read, backend: mail, args: [{name: thread, type: string}], labels: [untrusted]}
  - {name: thread.forward, backend: mail, args: [{name: thread, type: string}, {name: to, type: string}]}
  - {name: contacts.read, backend: mail, labels: [private]}
`
	// PermitAll is the default Options.Policy.
	PermitAll = "permit (principal, action, resource);\n"
)

// Options describes a deployment.
type Options struct {
	// YAML is the config file but for url, listen and providers.
	YAML   string
	Policy string
	// Providers is further entries of providers, each a line that starts "  - ".
	Providers string
	// Files are written beside the config file, by name.
	Files map[string]string
	// Drivers adds types of backend to the built-in ones.
	Drivers map[string]func() backends.Driver
	// Server may set the wrappers.
	Server server.Options
}

// Site is a folder with a config file, a policy and keys, and the means to use its issuer.
type Site struct {
	URL, Addr       string
	Dir, ConfigPath string
	keys            map[string]*tokens.Key
	opts            Options

	log  syncBuffer
	stop func()
	// Server is nil unless the issuer runs in this process.
	Server *server.Server
}

// New writes a site, whose issuer is not yet running.
func New(t testing.TB, opts Options) *Site {
	t.Helper()
	s := &Site{Addr: testenv.FreeAddr(t), Dir: t.TempDir(), keys: map[string]*tokens.Key{}, opts: opts}
	s.URL, s.ConfigPath = "http://"+s.Addr, filepath.Join(s.Dir, "issuer.yaml")
	var providers strings.Builder
	for name, role := range map[string]string{"corp": "principal", "fleet": "agent", "open": "agent, allow_bearer: true", "ops": "admin"} {
		key, err := tokens.NewKey()
		expect.OK(t, err)
		s.keys[name] = key
		s.Write(t, name+".json", string(key.JWKS()))
		fmt.Fprintf(&providers, "  - {name: %s, for: %s, issuer: https://%[1]s.example.com, audience: issuer, jwks_file: %[1]s.json}\n", name, role)
	}
	s.Write(t, "issuer.yaml", fmt.Sprintf("url: %s\nlisten: %s\nproviders:\n%s%s\n%s", s.URL, s.Addr, &providers, opts.Providers, cmp.Or(opts.YAML, Mail)))
	s.Write(t, "policy.cedar", cmp.Or(opts.Policy, PermitAll))
	s.Write(t, "mail-secret", MailSecret+"\n")
	for name, text := range opts.Files {
		s.Write(t, name, text)
	}
	return s
}

// Start returns a site whose issuer runs in this process until the test ends.
func Start(t testing.TB, opts Options) *Site {
	t.Helper()
	s := New(t, opts)
	s.Start(t)
	return s
}

// Write replaces a file of the site.
func (s *Site) Write(t testing.TB, name, text string) {
	t.Helper()
	expect.OK(t, os.WriteFile(filepath.Join(s.Dir, name), []byte(text), 0o600))
}

// Load reads the site's config as it is now.
func (s *Site) Load() (*config.Config, error) {
	drivers := server.Drivers()
	maps.Copy(drivers, s.opts.Drivers)
	return config.Load(s.ConfigPath, config.Options{Drivers: drivers})
}

// Start runs the issuer, also after a Stop.
func (s *Site) Start(t testing.TB) {
	t.Helper()
	cfg, err := s.Load()
	expect.OK(t, err)
	listener, err := net.Listen("tcp", s.Addr)
	expect.OK(t, err)
	opts := s.opts.Server
	opts.Log, opts.Reload = slog.New(slog.NewTextHandler(&s.log, &slog.HandlerOptions{Level: slog.LevelDebug})), s.Load
	running, err := server.Open(context.Background(), cfg, opts)
	expect.OK(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- running.Serve(ctx, listener) }()
	s.Server, s.stop = running, sync.OnceFunc(func() {
		// An idle connection that never sent a request would hold the shutdown up.
		http.DefaultClient.CloseIdleConnections()
		cancel()
		if err := cmp.Or(<-served, running.Close()); err != nil {
			t.Errorf("stopping the issuer: %v", err)
		}
		if log := s.Log(); t.Failed() {
			t.Logf("the issuer's log ends:\n%s", log[max(0, len(log)-4000):])
		}
	})
	t.Cleanup(s.stop)
}

// Stop shuts the issuer down.
func (s *Site) Stop() { s.stop() }

// Log returns all that the issuer has logged, at every level.
func (s *Site) Log() string { return s.log.String() }

// Token returns a provider's JWT for an identity such as "corp:alice". It lasts an hour, and so outlives any test that
// keeps it in a file: a client.Signer's five minutes do not, on a busy machine.
func (s *Site) Token(t testing.TB, identity string, groups ...string) secret.Value {
	t.Helper()
	provider, subject, _ := strings.Cut(identity, ":")
	now := time.Now()
	claims := map[string]any{"iss": "https://" + provider + ".example.com", "aud": "issuer", "sub": subject, "iat": now.Unix(), "exp": now.Add(time.Hour).Unix()}
	if len(groups) > 0 {
		claims["groups"] = groups
	}
	token, err := s.keys[provider].Sign("JWT", claims)
	expect.OK(t, err)
	return token
}

// Client returns a client with a key of its own.
func (s *Site) Client(t testing.TB) *client.Client {
	t.Helper()
	c, err := client.New(client.Config{URL: s.URL})
	expect.OK(t, err)
	return c
}

// Session opens a session: unless opts says otherwise, of fleet:mailbot for
// corp:alice, who is in the group corp:support.
func (s *Site) Session(t testing.TB, opts client.SessionOptions) *client.Session {
	t.Helper()
	if opts.PrincipalToken.IsZero() {
		opts.PrincipalToken = s.Token(t, "corp:alice", "support")
	}
	if opts.AgentToken.IsZero() {
		opts.AgentToken = s.Token(t, "fleet:mailbot")
	}
	opts.Task = cmp.Or(opts.Task, "a test")
	session, err := s.Client(t).OpenSession(context.Background(), opts)
	expect.OK(t, err)
	return session
}

// Turn opens a default session and its first turn.
func (s *Site) Turn(t testing.TB, intent client.Limits) (*client.Session, *client.Turn) {
	t.Helper()
	session := s.Session(t, client.SessionOptions{})
	turn, err := session.OpenTurn(context.Background(), client.TurnOptions{Intent: intent})
	expect.OK(t, err)
	return session, turn
}

// Release releases a lease and requires that it ends. It tries again, since one release waits only a second, which a
// busy machine can miss.
func Release(t testing.TB, lease *client.Lease) {
	t.Helper()
	err := lease.Release(t.Context())
	for tries := 1; tries < 10 && client.Reason(err) == "still_revoking"; tries++ {
		err = lease.Release(t.Context())
	}
	expect.OK(t, err)
}

// Admin calls a route as ops:root, decodes the answer into reply if that is not
// nil, and returns the status.
func (s *Site) Admin(t testing.TB, method, path string, body, reply any) int {
	t.Helper()
	var text []byte
	var err error
	if body != nil {
		text, err = json.Marshal(body)
		expect.OK(t, err)
	}
	req, err := http.NewRequest(method, s.URL+path, bytes.NewReader(text))
	expect.OK(t, err)
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Authorization", "Bearer "+s.Token(t, "ops:root").Reveal())
	return do(t, req, reply)
}

// Active reports what the mail backend's introspection says of a token.
func (s *Site) Active(t testing.TB, token secret.Value) bool {
	t.Helper()
	req, err := http.NewRequest(http.MethodPost, s.URL+"/oauth/introspect", strings.NewReader("token="+token.Reveal()))
	expect.OK(t, err)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	req.SetBasicAuth("mail", MailSecret)
	var reply struct{ Active bool }
	if status := do(t, req, &reply); status != http.StatusOK {
		t.Fatalf("introspection answered %d", status)
	}
	return reply.Active
}

func do(t testing.TB, req *http.Request, reply any) int {
	t.Helper()
	resp, err := http.DefaultClient.Do(req) //nolint:gosec // The test's own server.
	expect.OK(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	expect.OK(t, err)
	if reply != nil {
		expect.OK(t, json.Unmarshal(text, reply))
	}
	return resp.StatusCode
}

type syncBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
