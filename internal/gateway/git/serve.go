package git

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
)

// Git's two services.
const (
	uploadPack  = "git-upload-pack"
	receivePack = "git-receive-pack"
)

// IsRequest reports whether a request has the path of one of git's.
func IsRequest(r *http.Request) bool {
	_, endpoint := splitPath(r.URL.Path)
	return endpoint != ""
}

// splitPath returns the repository that a path names, without the optional .git, and what is asked of it.
func splitPath(path string) (repo, endpoint string) {
	for _, endpoint := range []string{"info/refs", uploadPack, receivePack} {
		if repo, ok := strings.CutSuffix(path, "/"+endpoint); ok {
			return strings.TrimSuffix(strings.TrimPrefix(repo, "/"), ".git"), endpoint
		}
	}
	return "", ""
}

// Serve implements protocol.Scope.
func (l *lease) Serve(call *protocol.Call) error {
	asked, endpoint := splitPath(call.Path)
	// Forges ignore case. The request goes to the repository as the grant spells it.
	i := slices.IndexFunc(l.Repos, func(repo string) bool { return strings.EqualFold(repo, asked) })
	switch {
	case strings.Contains(call.Path, "/info/lfs/"):
		return call.Outside(errors.New("Git LFS is not served, as its replies hold credentials that outlive a lease")) //nolint:staticcheck // It is a name.
	case endpoint == "":
		return call.Outside(errors.New("it serves only git's fetches and pushes"))
	case i < 0:
		return call.Outside(fmt.Errorf("the repository must be %.300s", strings.Join(l.Repos, " or ")))
	}
	r, service := call.Request, endpoint
	if endpoint == "info/refs" {
		service = r.URL.Query().Get("service")
	}
	forge := l.forge(l.Repos[i], call.Send)
	switch {
	case service == receivePack && len(l.Push) == 0:
		return call.Outside(errors.New("it may fetch, and not push"))
	case r.Method == http.MethodGet && endpoint == "info/refs" && (service == uploadPack || service == receivePack):
		return serveAdvertisement(call, forge, service)
	case r.Method == http.MethodPost && endpoint == uploadPack:
		return serveFetch(call, forge)
	case r.Method == http.MethodPost && endpoint == receivePack:
		return l.servePush(call, forge)
	}
	return call.Outside(errors.New("it serves only git's smart protocol"))
}

// WriteRefusal answers in plain text, which git shows after "remote:".
func WriteRefusal(w http.ResponseWriter, status int, _, message string) {
	if status == http.StatusUnauthorized {
		// Git sends its password only once it is asked for one.
		w.Header().Set("WWW-Authenticate", `Basic realm="issuer"`)
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, message+"\n") //nolint:gosec // It is plain text. The write fails only if the caller has gone.
}
