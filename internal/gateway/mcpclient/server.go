package mcpclient

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/gateway/stdio"
	"github.com/jitissuer/jit-issuer/internal/pins"
	"github.com/jitissuer/jit-issuer/internal/refusal"
)

// relistHiddenEvery is how often a list asks, in the background, whether a hidden tool is back as it was.
const relistHiddenEvery = time.Minute

// ToolHidden is the reason for refusing a tool that is not as it was reviewed.
const ToolHidden refusal.Reason = "tool_hidden"

// Route is how the core lets one principal reach the server. It keeps the secrets to itself.
type Route struct {
	Principal string
	// Fingerprint differs between two routes of a principal whose connections cannot stand in for each other, as
	// after a change of the secret.
	Fingerprint [sha256.Size]byte
	// NewMask returns a function, for one goroutine, that overwrites the secrets in a text.
	NewMask func() func(text []byte)
	// One of Send and Start is set. Send adds the address and the secrets to a request, and returns a plain reply.
	// In place of a 401 it returns the refusal AccountNotConnected, if the principal must connect their account again.
	Send  func(*http.Request) (*http.Response, error)
	Start func() (*stdio.Process, error)
	// Outdated is set if the secret is the principal's own. It reports that their account no longer has that secret.
	Outdated func(context.Context) bool
}

// isPersonal reports whether the secret is the principal's own. What the server lists by such a route may depend on
// their rights, so it says nothing of anyone else's tools.
func (r Route) isPersonal() bool { return r.Outdated != nil }

// Server is one MCP server, with the connections to it.
type Server struct {
	config Config
	log    *slog.Logger
	now    func() time.Time
	// pinFile is nil for a gateway without an mcp section. Its grants show the model none of the server's own text.
	pinFile *pinFile
	// usesInitialize is set while the server is known to start with initialize.
	usesInitialize atomic.Bool

	lifetime context.Context
	stop     context.CancelFunc
	// work counts the connections, and what else runs in the background.
	work sync.WaitGroup

	mu    sync.Mutex
	conns []*conn
	// freed is closed, and replaced, whenever a connection becomes idle or ends.
	freed chan struct{}
}

// Open reads the pins, and does not contact the server. config may be nil.
func Open(config *Config, env backends.Env) (_ *Server, err error) {
	s := &Server{config: config.WithDefaults(), log: env.Log, now: env.Now, freed: make(chan struct{})}
	if config != nil {
		if s.pinFile, err = openPinFile(config.Pins, env.Log); err != nil {
			return nil, err
		}
	}
	s.lifetime, s.stop = context.WithCancel(context.Background())
	return s, nil
}

// Close ends every connection, and returns when the server's processes are dead.
func (s *Server) Close() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.work.Wait()
}

// Describe returns what the model sees of each grant's tool, or nil for one that is hidden. It reads only the pins.
// While a tool is hidden because the server lists it differently, the server is listed again now and then, in the
// background, using route.
func (s *Server) Describe(grants []*Grant, route func(context.Context) (Route, error)) []*mcp.Tool {
	current, differing := s.pinFile.state()
	tools, hidden := make([]*mcp.Tool, len(grants)), false
	for i, g := range grants {
		tools[i] = g.resolve(current).tool
		if _, differs := slices.BinarySearch(differing, g.Name); differs && tools[i] != nil {
			tools[i], hidden = nil, true
		}
	}
	if hidden && s.pinFile.claimRelisting(s.now(), relistHiddenEvery) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.lifetime.Err() == nil {
			s.work.Go(func() {
				if r, err := route(s.lifetime); err == nil {
					_, _ = s.List(s.lifetime, r) // After a failure the tools stay hidden.
				}
			})
		}
	}
	return tools
}

// Arguments returns all the arguments for a call of the grant's tool, or a refusal.
func (s *Server) Arguments(g *Grant, scope *Scope, input jsontext.Value) (jsontext.Value, error) {
	current, _ := s.pinFile.state()
	o := g.resolve(current)
	if o.fault != nil || g.Name != scope.Name {
		return nil, hiddenRefusal()
	}
	return o.join(scope.Arguments, input)
}

func hiddenRefusal() *refusal.Error {
	return refusal.New(ToolHidden, "This tool is not as it was reviewed, so it was not called. Ask the user to run: issuer review")
}

// List asks the server for its tools.
func (s *Server) List(ctx context.Context, route Route) (pins.Set, error) {
	c, err := s.acquire(ctx, route)
	if err != nil {
		return nil, err
	}
	defer s.release(c)
	if err := c.refresh(ctx); err != nil {
		return nil, c.fail(err)
	}
	return c.listed, nil
}

// Check compares what the server has listed with the pins, and with the grants, which are by their actions' names.
func (s *Server) Check(listed pins.Set, grants map[string]*Grant) (findings []backends.Finding) {
	current, _ := s.pinFile.state()
	used := map[string]bool{}
	for action, g := range grants {
		used[g.Name] = true
		fault := current.compare(g.Name, listed)
		if fault == nil {
			fault = g.resolve(current).fault
		}
		if fault != nil {
			findings = append(findings, backends.Finding{Action: action, Fatal: !errors.Is(fault, errNotPinned) || listed[g.Name] == nil,
				Message: fmt.Sprintf("the tool %+.80q is hidden, as %v", g.Name, fault)})
		}
	}
	slices.SortFunc(findings, func(a, b backends.Finding) int { return strings.Compare(a.Action, b.Action) })
	if others := slices.DeleteFunc(current.set.Differences(listed), func(name string) bool { return used[name] }); len(others) > 0 {
		findings = append(findings, backends.Finding{Message: fmt.Sprintf(
			"tools that no action offers are new, changed or gone: %+.60q; run: issuer review", others[:min(len(others), 20)])})
	}
	return findings
}
