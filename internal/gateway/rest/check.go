package rest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
)

const (
	// maxProbes bounds the grants' requests that a check tries, and maxProbeBytes what it reads of a reply.
	maxProbes     = 5
	maxProbeBytes = 64 << 10
)

// Checker is a protocol.Checker for all the HTTP grants of a backend, since they share one upstream and one secret.
type Checker struct {
	// Path is the backend's check_path. If it is set, nothing else is tried.
	Path   string
	probes []protocol.Request
	// limited holds the paths of the GETs that some grant limits.
	limited []string
}

// Add adds a grant's requests to those that may be tried. limited says that the whole grant has a max_uses.
func (c *Checker) Add(g *Grant, limited bool) {
	c.probes = append(c.probes, g.probes(limited)...)
	for i, request := range g.All() {
		if request.fixed.Method == http.MethodGet && (limited || g.limits(i)) {
			paths, _ := request.renderPaths(protocol.Examples(request.action)) // Without examples there are none.
			for _, path := range paths {
				c.limited = append(c.limited, encodePath(path))
			}
		}
	}
}

func (g *Grant) limits(request int) bool {
	return g.Requests != nil && g.Requests[request].MaxUses != nil
}

// probes returns requests that try the upstream and change nothing: each GET without a limit on its uses whose
// arguments have examples, and for GraphQL a query that asks for nothing.
func (g *Grant) probes(limited bool) (probes []protocol.Request) {
	for i, request := range g.All() {
		// A GET with max_uses may be limited because it has an effect.
		mayAct := limited || g.limits(i)
		if request.GraphQL == nil && (request.fixed.Method != http.MethodGet || mayAct) {
			continue
		}
		if probe, err := request.probe(); err == nil {
			probes = append(probes, probe)
		}
	}
	return probes
}

// probe fails if an argument that it needs has no example.
func (g *Request) probe() (protocol.Request, error) {
	args := protocol.Examples(g.action)
	paths, err := g.renderPaths(args)
	if err != nil {
		return protocol.Request{}, err
	}
	choices, err := renderFields(g.query, args)
	query := url.Values{}
	for name, values := range choices {
		query.Set(name, values[0])
	}
	probe := protocol.Request{Method: g.fixed.Method, Path: encodePath(paths[0]), Query: encodeQuery(query), Header: http.Header{}}
	for name, value := range g.fixed.Headers {
		probe.Header.Set(name, value)
	}
	if g.GraphQL != nil {
		probe.Header.Set("Content-Type", "application/json")
		probe.Body = []byte(`{"query":"{__typename}"}`)
	}
	return probe, err
}

// Check implements protocol.Checker. It finds nothing only if the upstream took the secret for a request that it
// refuses without one: a page that anyone may read proves nothing.
func (c *Checker) Check(ctx context.Context, send protocol.Sender) []backends.Finding {
	mayAct := func(probe protocol.Request) bool {
		return probe.Method == http.MethodGet && slices.Contains(c.limited, probe.Path)
	}
	probes := slices.DeleteFunc(slices.Clone(c.probes), mayAct)
	probes = probes[:min(len(probes), maxProbes)]
	if root := (protocol.Request{Method: http.MethodGet, Path: "/"}); !mayAct(root) {
		probes = append(probes, root)
	}
	if c.Path != "" {
		path, query, _ := strings.Cut(c.Path, "?")
		probes = []protocol.Request{{Method: http.MethodGet, Path: path, Query: query}}
	}
	if len(probes) == 0 {
		return []backends.Finding{{Message: "the upstream was not tried, since a GET with max_uses may have an effect; " +
			"set check_path to one that needs the secret and changes nothing, such as /user"}}
	}
	fatal := func(format string, args ...any) []backends.Finding {
		return []backends.Finding{{Fatal: true, Message: fmt.Sprintf(format, args...)}}
	}
	var seen []string
	for _, probe := range probes {
		line := probe.Method + " " + probe.Path
		with, answered, err := try(ctx, send, probe)
		switch {
		case err != nil:
			return fatal("the upstream did not answer %s: %v; check upstream, and that the service runs", line, err)
		case with == http.StatusUnauthorized:
			return fatal("the upstream refused the secret: %s got 401; "+
				"check the secret, and how it is sent (secret_header, secret_scheme, secret_query)", line)
		case with >= http.StatusBadGateway:
			return fatal("the upstream is not serving: %s got %d; check that the service runs", line, with)
		case c.Path != "" && !succeeded(with):
			return fatal("%s got %d; check the secret and its rights, and check_path", line, with)
		}
		probe.Anonymous = true
		without, _, err := try(ctx, send, probe)
		if err != nil {
			return fatal("the upstream did not answer %s: %v; check upstream, and that the service runs", line, err)
		}
		if answered && showsSecretAccepted(with, without) {
			return nil
		}
		if !answered {
			line += ", which gave no data,"
		}
		seen = append(seen, fmt.Sprintf("%s got %d with it and %d without", line, with, without))
	}
	return []backends.Finding{{Message: fmt.Sprintf("the upstream answers, but was not seen to accept the secret (%s); "+
		"set check_path to a GET that needs it, such as /user", strings.Join(seen, "; "))}}
}

func succeeded(status int) bool {
	return status >= http.StatusOK && status < http.StatusMultipleChoices
}

// showsSecretAccepted reports whether the statuses of one request, with the secret and without, show that it was accepted.
// A 404 with it does not: many servers hide what a wrong secret may not see.
func showsSecretAccepted(with, without int) bool {
	refusals := []int{
		http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound,
		http.StatusFound, http.StatusSeeOther, // To a login page.
	}
	return succeeded(with) && slices.Contains(refusals, without)
}

// try sends a probe. answered is false if the reply to a GraphQL probe has no data, which is how many GraphQL servers
// refuse a secret.
func try(ctx context.Context, send protocol.Sender, probe protocol.Request) (status int, answered bool, err error) {
	reply, err := send(ctx, probe)
	if err != nil {
		return 0, false, err
	}
	defer reply.Body.Close()
	if probe.Body == nil {
		return reply.StatusCode, true, nil
	}
	var result struct {
		Data struct {
			Type string `json:"__typename"`
		} `json:"data"`
	}
	_ = json.UnmarshalRead(io.LimitReader(reply.Body, maxProbeBytes), &result) // What cannot be read has no data.
	return reply.StatusCode, result.Data.Type != "", nil
}
