package httpapi_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

const badDetails = "invalid_authorization_details"

var (
	long = strings.Repeat("x", 2000)
	huge = strings.Repeat("x", 257<<10)
	// awkward is text that a store or an encoder might choke on.
	awkward = []string{"\x00", "a\x00b", "\xff\xfe", "\xed\xa0\x80", "'; --", `%_\`, "../x", "\u202e😀", long}
)

func TestMalformedBodies(t *testing.T) {
	a := start(t, servertest.Options{})
	session := a.OpenSession(nil)
	for _, c := range [][3]string{
		{`{`, "invalid_request", "not valid JSON"},
		{`[]`, "invalid_request", "must be an object"},
		{`{} {}`, "invalid_request", "one JSON value"},
		{`{"intnet":[]}`, "invalid_request", "intnet is not a known member"},
		{`{"Intent":[]}`, "invalid_request", "Intent is not a known member"},
		{`{"intent":null}`, "invalid_request", "intent is null"},
		{`{"intent":[],"intent":[]}`, "invalid_request", "twice"},
		{`{"intent":{}}`, "invalid_request", "must be a list"},
		{`{"intent":` + strings.Repeat("[", 5000), "invalid_request", "nested"},
		{`{"intent":[{"type":"thread.raed"}]}`, badDetails, "thread.raed"},
		{`{"intent":[{"type":"thread.read","args":{"id":"1"}}]}`, badDetails, "id"},
		{`{"intent":[{"type":"thread.read","max_calls":-1}]}`, badDetails, "max_calls"},
		{`{"intent":[` + strings.Repeat(contacts+",", 256) + contacts + `]}`, badDetails, "the most is 256"},
		{`{"turn":1e99}`, "invalid_request", "whole number"},
		{`{"ref":"` + long + `"}`, "invalid_request", "the most is 512"},
		{`{"ref":"a\u0000"}`, "invalid_request", "control characters"},
		{"{\"ref\":\"\xff\"}", "invalid_request", "not valid JSON"},
		{`{"seen":["a b"]}`, "invalid_request", "seen"},
		{`{"holder_jkt":"short"}`, "invalid_request", "holder_jkt"},
	} {
		a.Do(session, post, session.Path("/turns"), c[0]).Refused(400, c[1], c[2])
	}
	a.Do(session, get, session.Path(""), nil).Has("turn", "0")
	a.Do(session, post, session.Path("/complete?wait=5"), nil).Refused(400, "invalid_request", "wait must be a duration")

	for phrase, members := range map[string]object{
		"task is missing": {"task": " "}, "the most is 1024": {"task": long}, "agent_token is missing": {"agent_token": ""},
		"principal_token is missing": {"principal_token": ""}, "with a unit": {"ttl": "90"}, "ttl must be from": {"ttl": "13h"},
	} {
		a.Do(holder{Key: session.Key}, post, "/v1/sessions", a.SessionBody(members)).Refused(400, "invalid_request", phrase)
	}
	for body, phrase := range map[string]string{
		``: "exactly one", `{"all":true}`: "reason is missing", `{"all":true,"agent":"a:b","reason":"r"}`: "exactly one",
		`{"all":true,"reason":"r","block":"-1h"}`: "duration", `{"session":"s","reason":"r","block":"1h"}`: "block applies",
	} {
		a.Do(a.Root(), post, "/v1/admin/revocations", body).Refused(400, "invalid_request", phrase)
	}
	for query, phrase := range map[string]string{
		"leases?agnet=x": "not a parameter", "leases?agent=a&agent=b": "twice", "leases?limit=1001": "limit", "leases?state=dead": "state",
		"sessions?state=dead": "state", "audit?since=yesterday": "since", "audit?cursor=x": "cursor", "blocks?agent=%zz": "URL-encoded",
	} {
		a.Do(a.Root(), get, "/v1/admin/"+query, nil).Refused(400, "invalid_request", phrase)
	}
}

func TestABodyAsAnEditorSavesItIsRead(t *testing.T) {
	site := servertest.Start(t, servertest.Options{})
	req := httptest.NewRequest(post, "/v1/admin/revocations", strings.NewReader("\xef\xbb\xbf{\"all\":true,\r\n\"reason\":\"r\"}\r\n"))
	req.Header.Set("Authorization", "Bearer "+site.Token(t, "ops:root").Reveal())
	got := httptest.NewRecorder()
	if site.Server.Handler().ServeHTTP(got, req); got.Code != 200 {
		t.Errorf("got %d %s", got.Code, got.Body)
	}
}

func TestMalformedExchanges(t *testing.T) {
	a := start(t, servertest.Options{})
	turn := a.OpenTurn(a.OpenSession(nil), nil)
	const details = "authorization_details"
	thread := func(value string) string { return `[{"type":"thread.read","args":{"thread":` + value + `}}]` }
	for _, c := range [][4]string{
		{"grant_type", "", "invalid_request", "grant_type is missing"},
		{"grant_type", "password", "unsupported_grant_type", "grant_type must"},
		{"subject_token", "", "invalid_request", "subject_token is missing"},
		{"subject_token", "a.b.c", "invalid_token", "subject_token"},
		{"subject_token", turn.Token[:len(turn.Token)-8] + "AAAAAAAA", "invalid_token", "signature"},
		{"subject_token", turn.Token + huge[:65<<10], "invalid_token", "subject_token"},
		{"subject_token_type", "jwt", "invalid_request", "subject_token_type"},
		{"actor_token", "x", "invalid_request", "actor_token"},
		{"holder_jkt", turn.Key.Thumbprint(), "invalid_request", "only to an action token"},
		{"call_id", "", "invalid_request", "call_id"},
		{"call_id", long, "invalid_request", "128 bytes"},
		{"ttl", "300", "invalid_request", "with a unit"},
		{"ttl", "0s", "invalid_request", "1s or more"},
		{"ttl", "2h", "invalid_request", "from 1s to 15m"},
		{"wait", "-1s", "invalid_request", "wait"},
		{details, "", "invalid_request", "is missing"},
		{details, read42, badDetails, "must be a list"},
		{details, "[]", badDetails, "exactly one"},
		{details, "[" + read42 + "," + read43 + "]", badDetails, "exactly one"},
		{details, `[{"type":"thread.read"}]`, badDetails, "thread"},
		{details, `[{"type":"contacts.read","locations":[]}]`, badDetails, "locations"},
		{details, thread(`42`), badDetails, "thread"},
		{details, thread(`null`), badDetails, "null"},
		{details, thread(`{"a":1}`), badDetails, "thread"},
		{details, thread(`"1","thread":"2"`), badDetails, "twice"},
		{details, thread(`"a\nb"`), badDetails, "thread"},
		{details, thread(`"` + long + `"`), badDetails, "1024"},
		{details, thread(`"` + huge[:33<<10] + `"`), badDetails, "32 KiB"},
	} {
		a.Exchange(turn, read42, c[0], c[1]).Refused(400, c[2], c[3])
	}
	twice := apitest.ExchangeForm(turn.Token, read42)
	twice.Add("call_id", "again")
	a.Do(nobody, post, "/oauth/token", twice).Refused(400, "invalid_request", "twice")
	a.Do(nobody, post, "/oauth/token", `{}`).Refused(400, "invalid_request", "x-www-form-urlencoded")
	a.Do(a.Root(), get, "/v1/admin/leases", nil).Has("leases.#", "0")
	a.Exchange(turn, read42).Want(200)
}

func TestOversizedInputIsRefused(t *testing.T) {
	a := start(t, servertest.Options{})
	session := a.OpenSession(nil)
	a.Do(session, post, session.Path("/turns"), `{}`+strings.Repeat(" ", 256<<10-2)).Want(201)
	for _, path := range []string{"/v1/sessions", session.Path("/turns"), "/oauth/token", "/oauth/revoke", "/oauth/introspect", "/v1/admin/revocations"} {
		// A body of unknown length that never ends: only a limit on reading can refuse it.
		req := httptest.NewRequest(post, path, io.MultiReader(endless{}))
		req.Header.Set("Authorization", "Bearer "+a.Root().Token)
		if path == "/oauth/introspect" {
			req.SetBasicAuth("mail", servertest.MailSecret)
		}
		got := httptest.NewRecorder()
		if a.Server.Handler().ServeHTTP(got, req); got.Code != 413 || !strings.Contains(got.Body.String(), "256 KiB") {
			t.Errorf("%s: %d %s", path, got.Code, got.Body)
		}
	}
	a.Do(session, post, session.Path("/turns"), huge, http.Header{"Expect": {"100-continue"}}).Refused(413, "too_large", "256 KiB")
	a.Do(session, get, session.Path(""), nil, http.Header{"Dpop": {huge[:8<<10+1]}}).Refused(401, "invalid_dpop_proof", "8")
	a.Do(session.With(nil), get, session.Path(""), nil, http.Header{"Authorization": {"Bearer a", "Bearer b"}}).Refused(401, "invalid_token", "one Authorization")
	a.Do(holder{Key: session.Key}, post, "/v1/sessions", a.SessionBody(object{"agent_token": huge[:16<<10+1]})).Refused(401, "invalid_token", "agent_token", "16")
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

// offer puts text in every place where a caller can, and requires that the issuer
// never blames itself. The contract's check requires each refusal to give its cause.
func offer(t *testing.T, a *apitest.API, text string) {
	session, root := a.OpenSession(nil), a.Root()
	turn := a.OpenTurn(session, nil)
	quoted := `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\x00", `\u0000`).Replace(text) + `"`
	inPath, inQuery := url.PathEscape(text), url.QueryEscape(text)
	replies := map[string]apitest.Reply{
		"action":     a.Exchange(turn, `{"type":`+quoted+`}`),
		"arg name":   a.Exchange(turn, `{"type":"thread.read","args":{`+quoted+`:"1"}}`),
		"arg value":  a.Exchange(turn, `{"type":"thread.read","args":{"thread":`+quoted+`}}`),
		"release":    a.Do(nobody, post, "/oauth/revoke", tokenForm(text)),
		"introspect": a.Do(nobody, post, "/oauth/introspect", tokenForm(text), basic("mail", servertest.MailSecret)),
		"service":    a.Do(nobody, post, "/oauth/introspect", tokenForm("x"), basic(text, text)),
		"status":     a.Do(session, get, "/v1/sessions/x"+inPath, nil),
		"turns":      a.Do(session, post, "/v1/sessions/x"+inPath+"/turns", nil),
		"end":        a.Do(session, post, "/v1/sessions/x"+inPath+"/turns/1/end", nil),
		"number":     a.Do(session, post, session.Path("/turns/9"+inPath+"/end"), nil),
		"complete":   a.Do(session, post, "/v1/sessions/x"+inPath+"/complete", nil),
		"unblock":    a.Do(root, http.MethodDelete, "/v1/admin/blocks/x"+inPath, nil),
	}
	for _, name := range []string{"subject_token", "authorization_details", "call_id", "ttl"} {
		replies[name] = a.Exchange(turn, read42, name, text)
	}
	for _, name := range []string{"task", "agent_token", "holder_jkt"} {
		replies[name] = a.Do(holder{Key: session.Key}, post, "/v1/sessions", a.SessionBody(object{name: text}))
	}
	for _, body := range []string{"[" + text, `{"ref":` + quoted + `}`, `{"seen":[` + quoted + `]}`, `{"intent":[{"type":` + quoted + `}]}`} {
		replies[body] = a.Do(session, post, session.Path("/turns"), body)
	}
	for _, name := range []string{"session", "lease", "principal", "agent"} {
		replies["revoke "+name] = a.Do(root, post, "/v1/admin/revocations", `{"reason":`+quoted+`,"`+name+`":"x`+quoted[1:]+`}`)
	}
	for _, body := range []string{`"principal":` + quoted, `"principal":"corp:alice","backend":` + quoted} {
		replies[body] = a.Do(root, post, "/v1/admin/disconnections", `{"reason":"x",`+body+`}`)
	}
	for _, query := range []string{"sessions?agent=", "sessions?cursor=", "leases?session=", "leases?cursor=", "audit?session=", "audit?since=", "blocks?cursor=",
		"accounts?principal=", "accounts?cursor="} {
		replies[query] = a.Do(root, get, "/v1/admin/"+query+inQuery, nil)
	}
	for place, reply := range replies {
		if reply.Status >= 500 {
			t.Errorf("%.40q as %.40q: %d %s", text, place, reply.Status, reply.Body)
		}
	}
	a.Do(session, post, session.Path("/complete"), nil).Want(200)
}

func TestAwkwardTextIsNeverTheIssuersFault(t *testing.T) {
	onBothStores(t, func(t *testing.T, a *apitest.API) {
		for _, text := range awkward {
			offer(t, a, text)
		}
		a.Do(a.Root(), get, "/v1/admin/audit?limit=1000", nil).Want(200)
	})
}

func FuzzRequests(f *testing.F) {
	for _, seed := range []string{"", "\x00", "1s", "[" + read42 + "]", "eyJhbGciOiJub25lIn0.e30."} {
		f.Add(seed)
	}
	site := servertest.Start(f, servertest.Options{})
	f.Fuzz(func(t *testing.T, text string) {
		// Longer text would meet the limit on headers, where net/http answers by itself.
		offer(t, apitest.On(t, site), text[:min(len(text), 4<<10)])
	})
}
