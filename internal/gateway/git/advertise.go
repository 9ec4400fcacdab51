package git

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/sleep"
)

// Git is offered only the capabilities that the gateway understands. Those left out include signed pushes, which hide
// their commands, and addresses of packs and bundles, which would outlive the lease.
var (
	pushCapabilities = []string{
		"report-status", "report-status-v2", "delete-refs", "side-band-64k", "quiet", "atomic", "ofs-delta", "push-options",
		"object-format", "agent",
	}
	fetchCapabilities = []string{"ls-refs", "fetch", "object-format", "agent"}
	fetchFeatures     = []string{"shallow", "filter", "wait-for-done", "ref-in-want", "sideband-all"}
)

// newTokenPause is the time between tries while the forge refuses a token that may be too new.
const newTokenPause = 250 * time.Millisecond

// capabilityName returns the name in name or name=value.
func capabilityName(capability string) string {
	name, _, _ := strings.Cut(capability, "=")
	return name
}

// keepCapabilities returns those of the capabilities that have one of the names.
func keepCapabilities(names, capabilities []string) []string {
	return slices.DeleteFunc(capabilities, func(c string) bool { return !slices.Contains(names, capabilityName(c)) })
}

// asksVersion2 reports whether git wants version 2 of the protocol, which it has only for fetches.
func asksVersion2(r *http.Request) bool {
	return slices.Contains(strings.Split(r.Header.Get("Git-Protocol"), ":"), "version=2")
}

// serveAdvertisement answers git's first request, with the forge's capabilities and perhaps its refs.
func serveAdvertisement(call *protocol.Call, forge *forge, service string) error {
	call.Summary = "list " + forge.repo + map[string]string{uploadPack: " to fetch", receivePack: " to push"}[service]
	if err := call.Record(protocol.Use{}); err != nil {
		return err
	}
	version2 := service == uploadPack && asksVersion2(call.Request)
	reply, err := forge.advertisement(service, version2)
	for errors.Is(err, errUnauthorized) && time.Since(call.Lease.CreatedAt) < protocol.NewTokenDelay {
		if sleep.For(call.Request.Context(), newTokenPause) != nil {
			break
		}
		reply, err = forge.advertisement(service, version2)
	}
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	start, err := limitCapabilities(reply.Body, service)
	if err != nil {
		return forgeFailed("its list of refs cannot be used, as %v", err)
	}
	reply.Body, reply.ContentLength = io.NopCloser(io.MultiReader(start, reply.Body)), -1
	call.Relay(reply, nil)
	return nil
}

// limitCapabilities reads an advertisement up to the end of its capabilities, and returns what to send in its place.
func limitCapabilities(r io.Reader, service string) (*message, error) {
	var out message
	p, err := readPacket(r)
	if p.line() == "# service="+service {
		if _, err := readLines(r, 0, 0); err != nil {
			return nil, errPacket
		}
		out.section(p.line())
		p, err = readPacket(r)
	}
	ref, offered, hasCapabilities := strings.Cut(p.line(), "\x00")
	switch {
	case err != nil:
		return nil, errPacket
	case service == receivePack && hasCapabilities:
		// A thin pack has deltas against objects that only the forge has, so the gateway could not read it.
		out.lines(ref + "\x00" + strings.Join(append(keepCapabilities(pushCapabilities, strings.Fields(offered)), "no-thin"), " "))
	case service == receivePack:
		return nil, errPacket
	case p.line() == "version 2":
		lines, err := readLines(r, 100, 1000)
		if err != nil {
			return nil, err
		}
		lines = keepCapabilities(fetchCapabilities, lines)
		for i, line := range lines {
			if features, ok := strings.CutPrefix(line, "fetch="); ok {
				lines[i] = strings.TrimSuffix("fetch="+strings.Join(keepCapabilities(fetchFeatures, strings.Fields(features)), " "), "=")
			}
		}
		out.section(append([]string{p.line()}, lines...)...)
	case p.mark != "":
		out.mark(p.mark) // The repository is empty.
	default:
		out.data(p.data)
	}
	return &out, nil
}
