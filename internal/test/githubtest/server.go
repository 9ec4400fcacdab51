// Package githubtest is a stand-in for GitHub, for one app. It verifies the app's
// JWT, mints and revokes installation tokens, and enforces them on a few API routes
// and on git. It follows GitHub's documentation and its users' reports, including
// the dangerous parts: an empty request gets everything.
package githubtest

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// The app's two names. Either may be its JWT's issuer.
const (
	AppID    = 1234
	ClientID = "Iv23liStandIn"
)

var appKey = sync.OnceValues(func() (*rsa.PrivateKey, error) { return rsa.GenerateKey(rand.Reader, 2048) })

// Options configure the stand-in. The zero Options is a GitHub with no delays and no rate limit.
type Options struct {
	// Now is GitHub's clock; the real one by default.
	Now func() time.Time
	// Repositories are those that the app is installed on, all private; by default
	// acme/api and acme/web.
	Repositories []string
	// Permissions are the app's; by default contents, issues and pull_requests: write.
	Permissions map[string]string
	// Enterprise serves the API under /api/v3.
	Enterprise bool
	// TLS serves https, with its certificate in CAFile. gh needs this and Enterprise.
	TLS bool
	// OpenAPI fails the test on any exchange that GitHub's description does not allow. It needs npm.
	OpenAPI bool
	// ShortTokens mints the 40-character form in place of the long, stateless one.
	ShortTokens bool
	// A token is refused for ReplicationDelay after it is minted, and still works for
	// RevocationLag after it is revoked.
	ReplicationDelay, RevocationLag time.Duration
	// HourlyQuota is the primary rate limit, in requests for each installation.
	HourlyQuota int
	// PointsPerMinute is the secondary one, for each route: a read is 1 and a write 5.
	PointsPerMinute int
}

// Server is a running stand-in.
type Server struct {
	// URL is the API's address, and Host is its host and port.
	URL, Host       string
	KeyFile, CAFile string

	t      testing.TB
	opts   Options
	key    *rsa.PrivateKey
	server *httptest.Server
	dir    string
	gitMu  sync.Mutex

	mu            sync.Mutex
	lastID        int64
	installations []*installation
	repositories  map[string]*repository
	moved         map[string]string
	tokens        map[string]*Token
	windows       map[string]*window
	requests      []string
	tamper        func(*Token)
	intercept     Interceptor
}

type installation struct {
	id          int64
	owner       string
	permissions map[string]string
	selected    []string
	suspended   bool
}

type repository struct {
	id       int64
	fullName string
	issues   []object
	comments map[int][]string
	files    map[string]string
}

// New starts a stand-in until the test ends. It also returns the stand-in's entry
// for the config file's backends, named github: "{name: github, type: github, ...}".
func New(t testing.TB, opts Options) (*Server, string) {
	t.Helper()
	if opts.Now == nil {
		opts.Now = time.Now
	}
	if opts.Repositories == nil {
		opts.Repositories = []string{"acme/api", "acme/web"}
	}
	if opts.Permissions == nil {
		opts.Permissions = map[string]string{"contents": "write", "issues": "write", "pull_requests": "write"}
	}
	opts.Permissions = withMetadata(opts.Permissions)
	s := &Server{
		t: t, opts: opts, dir: t.TempDir(), repositories: map[string]*repository{},
		moved: map[string]string{}, tokens: map[string]*Token{}, windows: map[string]*window{},
	}
	var err error
	if s.key, err = appKey(); err != nil {
		t.Fatal(err)
	}
	s.Install(nil, opts.Repositories...)
	s.server = httptest.NewUnstartedServer(s.handler())
	s.Host = s.server.Listener.Addr().String()
	s.URL = s.site() + s.prefix()
	s.KeyFile = s.writePEM("app.pem", "RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(s.key))
	line := fmt.Sprintf("name: github, type: github, app_id: %d, private_key_file: %q, api_url: %q", AppID, s.KeyFile, s.URL)
	if opts.TLS {
		s.server.StartTLS()
		s.CAFile = s.writePEM("ca.pem", "CERTIFICATE", s.server.Certificate().Raw)
		line += fmt.Sprintf(", ca_file: %q", s.CAFile)
	} else {
		s.server.Start()
	}
	t.Cleanup(s.server.Close)
	return s, "{" + line + "}"
}

func (s *Server) writePEM(name, kind string, der []byte) string {
	path := filepath.Join(s.dir, name)
	if err := os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600); err != nil {
		s.t.Fatal(err)
	}
	return path
}

func (s *Server) site() string {
	if s.opts.TLS {
		return "https://" + s.Host
	}
	return "http://" + s.Host
}

func (s *Server) prefix() string {
	if s.opts.Enterprise {
		return "/api/v3"
	}
	return ""
}

// Install puts the app on repositories, creating any that are new. An owner that had
// the app loses that installation and its tokens, and gets another id. The owners
// accept these permissions, or with nil all of the app's.
func (s *Server) Install(accepted map[string]string, repositories ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if accepted == nil {
		accepted = s.opts.Permissions
	}
	before := s.lastID
	for _, fullName := range repositories {
		key := strings.ToLower(fullName)
		if s.repositories[key] == nil {
			s.repositories[key] = &repository{id: s.newID(), fullName: fullName, comments: map[int][]string{}, files: map[string]string{}}
		}
		owner, _, _ := strings.Cut(fullName, "/")
		inst := s.installationOf(owner)
		if inst == nil || inst.id <= before {
			s.uninstall(owner)
			inst = &installation{id: s.newID(), owner: owner, permissions: withMetadata(accepted)}
			s.installations = append(s.installations, inst)
		}
		inst.selected = append(inst.selected, key)
	}
}

// Uninstall removes the app from an account, which ends its tokens.
func (s *Server) Uninstall(owner string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.uninstall(owner)
}

func (s *Server) uninstall(owner string) {
	s.installations = slices.DeleteFunc(s.installations, func(i *installation) bool { return strings.EqualFold(i.owner, owner) })
}

// Suspend blocks an account's installation, or lifts that, which revives its tokens.
func (s *Server) Suspend(owner string, suspended bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.installationOf(owner).suspended = suspended
}

// Rename gives a repository, named in lower case, a new name under the same owner.
func (s *Server) Rename(from, to string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	repo, inst := s.repositories[from], s.installationFor(from)
	delete(s.repositories, from)
	repo.fullName, s.repositories[to], s.moved[from] = to, repo, to
	inst.selected[slices.Index(inst.selected, from)] = to
	for _, token := range s.tokens { // A token is for the repository, whatever its name.
		if i := slices.Index(token.Repositories, from); i >= 0 {
			token.Repositories[i] = to
		}
	}
}

// PersonalToken stands in for a fine-grained token with one permission on repositories of one owner, named in lower case.
func (s *Server) PersonalToken(permission, level string, repositories ...string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	text := "github_pat_" + rand.Text()
	s.tokens[text] = &Token{
		Repositories: repositories, Permissions: withMetadata(map[string]string{permission: level}),
		installation: s.installationFor(repositories[0]), expires: s.opts.Now().Add(time.Hour),
	}
	return text
}

// Tamper lets change alter each token as it is minted, so that it really has more
// or less than was asked. Nil stops that.
func (s *Server) Tamper(change func(*Token)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tamper = change
}

// Interceptor stands in front of the API. It may answer itself, or call github.
type Interceptor func(w http.ResponseWriter, r *http.Request, github http.Handler)

// Intercept passes every API request to i. Nil stops that.
func (s *Server) Intercept(i Interceptor) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercept = i
}

// Down is an Interceptor for an outage.
func Down(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
	http.Error(w, "<html>Unicorn!</html>", http.StatusServiceUnavailable)
}

// Requests returns the API requests since it was last called: "DELETE /installation/token".
func (s *Server) Requests() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	requests := s.requests
	s.requests = nil
	return requests
}

// Live counts the tokens that are not revoked, expired or uninstalled.
func (s *Server) Live() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := 0
	for _, token := range s.tokens {
		if token.revoked.IsZero() && !s.gone(token) {
			n++
		}
	}
	return n
}

// Client trusts the stand-in's certificate.
func (s *Server) Client() *http.Client { return s.server.Client() }

// Call uses a token or JWT on a path such as /repos/acme/api/issues. It returns the
// reply's body, and an error that starts with the status unless that is 2xx.
func (s *Server) Call(token, method, path, body string) ([]byte, error) {
	req, err := http.NewRequest(method, s.URL+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+token)
	req.Header.Set("Content-Type", "application/json")
	resp, err := s.Client().Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode/100 != 2 {
		err = fmt.Errorf("%d %s", resp.StatusCode, bytes.TrimSpace(data))
	}
	return data, err
}

func (s *Server) newID() int64 {
	s.lastID++
	return s.lastID
}

func (s *Server) findInstallation(match func(*installation) bool) *installation {
	if i := slices.IndexFunc(s.installations, match); i >= 0 {
		return s.installations[i]
	}
	return nil
}

func (s *Server) installationOf(owner string) *installation {
	return s.findInstallation(func(i *installation) bool { return strings.EqualFold(i.owner, owner) })
}

func (s *Server) installationFor(repository string) *installation {
	return s.findInstallation(func(i *installation) bool { return slices.Contains(i.selected, repository) })
}

func withMetadata(permissions map[string]string) map[string]string {
	all := map[string]string{"metadata": "read"}
	maps.Copy(all, permissions)
	return all
}
