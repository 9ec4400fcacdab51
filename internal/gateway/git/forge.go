package git

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/refusal"
)

// maxLookups bounds the requests that checking one push may make of the forge.
const maxLookups = 100

// forge makes the requests for one repository.
type forge struct {
	config Config
	repo   string
	send   func(protocol.Request) (*http.Response, error)

	lookups int
	// cannotFilter is set once the forge has turned down a filter. It then sends files along with each commit.
	cannotFilter bool
}

func (s *Server) forge(repo string, send func(protocol.Request) (*http.Response, error)) *forge {
	return &forge{config: s.config, repo: repo, send: send}
}

var errUnauthorized = forgeFailed("it answered 401 to the gateway's secret, which may be wrong or expired")

// forgeFailed is a refusal for a reply that cannot be used. It never quotes the forge.
func forgeFailed(format string, args ...any) *refusal.Error {
	return refusal.New(protocol.UpstreamFailed, "The forge failed: "+format+".", args...)
}

func (f *forge) advertisement(service string, version2 bool) (*http.Response, error) {
	out := protocol.Request{Method: http.MethodGet, Path: "info/refs", Query: "service=" + service, Header: http.Header{}}
	return f.do(out, version2, "application/x-"+service+"-advertisement")
}

// post sends the body of out to a service.
func (f *forge) post(service string, version2 bool, out protocol.Request) (*http.Response, error) {
	result := "application/x-" + service + "-result"
	out.Method, out.Path = http.MethodPost, service
	out.Header = http.Header{"Content-Type": {"application/x-" + service + "-request"}, "Accept": {result}}
	return f.do(out, version2, result)
}

// do returns only a reply of git's protocol. Git would take the forge's 401 for the lease's, and follow a redirect.
func (f *forge) do(out protocol.Request, version2 bool, contentType string) (*http.Response, error) {
	out.Base, out.Path, out.BasicUser = f.config.URL, "/"+f.repo+".git/"+out.Path, f.config.User
	// Some forges speak git only to a user agent that starts so.
	out.Header.Set("User-Agent", "git/jit-issuer")
	if version2 {
		out.Header.Set("Git-Protocol", "version=2")
	}
	reply, err := f.send(out)
	if err != nil {
		return nil, err
	}
	status := reply.StatusCode
	if status == http.StatusOK && strings.HasPrefix(reply.Header.Get("Content-Type"), contentType) {
		return reply, nil
	}
	_ = reply.Body.Close() // Nothing more is read.
	switch {
	case status == http.StatusUnauthorized:
		return nil, errUnauthorized
	case status == http.StatusForbidden || status == http.StatusNotFound:
		return nil, forgeFailed("it answered %d, so %s does not exist or the gateway's secret lacks the right", status, f.repo)
	case status >= http.StatusMultipleChoices && status < http.StatusBadRequest:
		return nil, forgeFailed("it redirected, so %s may have a new name, or the gateway a wrong git.url", f.repo)
	}
	return nil, forgeFailed("it answered %d, and not in git's protocol", status)
}

// lookUp runs a command of protocol version 2 for the gateway's own checks, and gives read the reply.
func (f *forge) lookUp(command string, arguments []string, read func(io.Reader) error) error {
	f.lookups++
	if f.lookups > maxLookups {
		return errTooComplex
	}
	var m message
	m.lines("command=" + command)
	m.mark(delimiter)
	m.section(arguments...)
	reply, err := f.post(uploadPack, true, protocol.Request{Body: m.Bytes()})
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	return read(bufio.NewReader(reply.Body))
}

// ref is where one of the forge's refs points.
type ref struct {
	id objectID
	// target is the ref for which a symbolic one stands.
	target string
}

// refs returns those of the named refs that exist.
func (f *forge) refs(names []string) (map[string]ref, error) {
	arguments, wanted, found := []string{"symrefs"}, map[string]bool{}, map[string]ref{}
	for _, name := range names {
		arguments, wanted[name] = append(arguments, "ref-prefix "+name), true
	}
	return found, f.lookUp("ls-refs", arguments, func(r io.Reader) error {
		for {
			p, err := readPacket(r)
			if p.mark == flush {
				return nil
			}
			fields := strings.Split(p.line(), " ")
			id, isID := parseID(fields[0])
			if err != nil || !isID || len(fields) < 2 {
				return forgeFailed("it does not list refs in version 2 of git's protocol, which checking a push needs")
			}
			if wanted[fields[1]] {
				_, target, _ := strings.Cut(p.line(), " symref-target:")
				found[fields[1]] = ref{id, target}
			}
		}
	})
}

var errNoPack = errors.New("it builds on an object that the forge does not have")

// fetch adds the wanted objects to into, without the trees and files that they refer to. more has further arguments.
func (f *forge) fetch(into *objects, wanted []objectID, more ...string) error {
	arguments := append([]string{"ofs-delta", "no-progress", "done"}, more...)
	for _, id := range wanted {
		arguments = append(arguments, "want "+id.String())
	}
	read := func(r io.Reader) error {
		// Other sections may come first, such as where the history was cut.
		for {
			p, err := readPacket(r)
			if err != nil || p.mark == flush || strings.HasPrefix(p.data, "ERR ") {
				return errNoPack
			}
			if p.line() == "packfile" {
				return into.addFetched(func(w io.Writer) error { return copyData(w, r) })
			}
		}
	}
	if !f.cannotFilter {
		// Trying costs the forges that can filter, which is nearly all, one request less than asking would.
		err := f.lookUp("fetch", append(arguments, "filter tree:0"), read)
		if !errors.Is(err, errNoPack) && refusal.Of(err) == nil {
			return err
		}
		f.cannotFilter = true
	}
	return f.lookUp("fetch", arguments, read)
}
