package gateway

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/backendtest"
	"github.com/jitissuer/jit-issuer/backends/github"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/githubtest"
	"github.com/jitissuer/jit-issuer/secret"
)

// echoChecker sends one request, and reports the answer.
type echoChecker protocol.Request

func (c echoChecker) Check(ctx context.Context, send protocol.Sender) []backends.Finding {
	reply, err := send(ctx, protocol.Request(c))
	if err != nil {
		return []backends.Finding{{Fatal: true, Message: err.Error()}}
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	return []backends.Finding{{Message: fmt.Sprint(reply.StatusCode, " ", reply.Header.Get("Echo"), " ", string(body))}}
}

func TestAProtocolsCheckReachesGitAndNeverSeesTheSecret(t *testing.T) {
	forge := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		w.Header().Set("Echo", password)
		fmt.Fprint(w, r.URL.Path, " ", user, " ", password) //nolint:gosec // No browser reads it.
	}))
	defer forge.Close()
	b := &Backend{config: Config{Upstream: forge.URL + "/api"}, transport: &http.Transport{}}
	got := checkGrant(t.Context(), "clone", echoChecker{Method: "GET", Base: forge.URL + "/git", Path: "/a", BasicUser: "x"}, b.sender(secret.New("12345678")))
	if len(got) != 1 || got[0] != (backends.Finding{Action: "clone", Message: "200 ******** /git/a x ********"}) {
		t.Errorf("got %+v", got)
	}
}

func TestACheckWithAGitHubTokenRevokesIt(t *testing.T) {
	hub, _ := githubtest.New(t, githubtest.Options{})
	config := &Config{GitHub: &github.Config{AppID: fmt.Sprint(githubtest.AppID), PrivateKeyFile: setting.File(hub.KeyFile), APIURL: hub.URL}}
	opened, err := config.Open(t.Context(), backendtest.Env(t, time.Now))
	expect.OK(t, err)
	defer opened.Close()
	for example, want := range map[string]string{"acme/api": "200 ", "": "git was not tried"} {
		action := binding.Action{Name: "clone", Args: []binding.Arg{{Name: "repo", Type: binding.Repo, Example: example}}}
		g := &Grant{config: config, GitHub: &GitHubGrant{[]string{"{repo}"}, map[string]string{"contents": "read"}}}
		_, err = g.compileGitHub(&action)
		expect.OK(t, err)
		got := opened.(*Backend).checkWithToken(t.Context(), action, g.github, echoChecker{Method: "GET", Path: "/repos/acme/api"})
		if len(got) != 1 || !strings.HasPrefix(got[0].Message, want) || hub.Live() != 0 {
			t.Errorf("got %.200v, with %d tokens live", got, hub.Live())
		}
	}
}
