package gateway_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/cli/check"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

// checked returns what `issuer check` says of the backends.
func checked(t *testing.T, opts servertest.Options) (text string) {
	t.Helper()
	cfg, err := servertest.New(t, opts).Load()
	expect.OK(t, err)
	for _, result := range check.Run(t.Context(), cfg, false) {
		if strings.HasPrefix(result.Part, "backend") {
			text += fmt.Sprintf("%s: %s\n", result.Level, result.Message)
		}
	}
	return text
}

func TestCheckSaysOnlyWhatItSaw(t *testing.T) {
	strict := startUpstream(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"data":{"__typename":"Query"}}`) })
	// Many GraphQL servers report a wrong secret in the body alone.
	polite := startOpenUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "" || r.Method != http.MethodPost {
			w.WriteHeader(http.StatusBadRequest)
		}
		fmt.Fprint(w, `{"data":null,"errors":[{"message":"not signed in"}]}`)
	})
	careless := startOpenUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		status := map[string]int{"/down": 503, "/forbidden": 403}[r.URL.Path]
		w.WriteHeader(max(status, 200))
	})
	stopped := startUpstream(t, nil)
	stopped.Close()
	const actions = `actions:
  - {name: write, backend: inbox, grant: {method: DELETE, path: /all}}
  - {name: limited, backend: inbox, grant: {method: GET, path: /logout, max_uses: 1}}
  - {name: unknown, backend: inbox, args: [{name: a, type: string}], grant: {method: GET, path: "/{a}"}}
`
	const read = `  - {name: read, backend: inbox, args: [{name: a, type: string, example: "4 2"}], grant: {method: GET, path: "/t/{a}"}}`
	const graphQL = `  - {name: q, backend: inbox, grant: {path: /graphql, graphql: {query: "mutation { wipe }"}}}`
	const typename = `POST /graphql{"query":"{__typename}"} `
	const hook = `  - {name: hook, backend: inbox, grant: {requests: [{method: GET, path: /, max_uses: 1}]}}`
	const below = `  - {name: any, backend: inbox, grant: {method: GET, path: /logout, free: [path]}}`
	for _, c := range []struct {
		upstream                             *upstream
		secret, settings, action, want, sent string
	}{
		{strict, mailSecret, "", "", "ok: minted", "GET / GET /"},
		{strict, mailSecret, "", read, "ok: minted", "GET /t/4%202 GET /t/4%202"},
		{strict, mailSecret, ", check_path: '/me?a=b'", read, "ok: minted", "GET /me?a=b GET /me?a=b"},
		{strict, mailSecret, "", graphQL, "ok: minted", `POST /graphql{"query":"{__typename}"} POST /graphql{"query":"{__typename}"}`},
		{polite, "a-wrong-secret", "", graphQL, "warning: the upstream answers, but", typename + typename + "GET / GET /"},
		{strict, mailSecret, "", hook, "warning: the upstream was not tried", ""},
		{strict, mailSecret, "", below, "ok: minted", "GET / GET /"},
		{strict, "a-wrong-secret", "", "", "fatal: the upstream refused the secret", "GET /"},
		{stopped, mailSecret, ", secret_query: key", "", "fatal: the upstream did not answer GET /: dial", ""},
		{careless, "a-wrong-secret", "", "", "warning: the upstream answers, but was not seen to accept the secret", "GET / GET /"},
		{careless, mailSecret, ", check_path: /down", "", "fatal: the upstream is not serving", "GET /down"},
		{careless, mailSecret, ", check_path: /forbidden", "", "fatal: GET /forbidden got 403", "GET /forbidden"},
	} {
		opts := options(c.upstream.URL, strings.Replace(inbox, "}]", c.settings+"}]", 1)+actions+c.action)
		opts.Files["mail-token"] = c.secret
		got := checked(t, opts)
		var sent []string
		for _, request := range c.upstream.take() {
			sent = append(sent, request.line+request.body)
		}
		if !strings.HasPrefix(got, c.want) || strings.Join(sent, " ") != c.sent || strings.Contains(got, c.secret[:8]) {
			t.Errorf("want %q after %q; got %s after %q", c.want, c.sent, got, sent)
		}
	}
}
