package mcp_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

const (
	apiKey     = "the-key-of-the-upstream" //nolint:gosec // For tests.
	apiActions = `actions:
  - {name: get, backend: api, grant: {method: GET, path: /files, free: [path, query.q, query.tag, header.X-Note], repeat: [query.tag]}}
  - name: send
    backend: api
    args: [{name: to, type: string}]
    grant: {method: POST, path: /echo, dpop: true, query: {v: "2"}, body: {to: "{to}", parts: [{kind: text}]}, free: [body.parts.0.text, body.id, query.id]}
  - name: issue
    backend: api
    args: [{name: n, type: int, list: true}]
    grant:
      requests:
        - {method: GET, path: /echo/version}
        - {method: PATCH, path: "/echo/{n}", body: {state: closed}, free: [body.why], max_uses: 1}
  - name: search
    backend: api
    args: [{name: repo, type: repo}]
    grant: {path: /echo, graphql: {query: "query($r: String, $first: Int) { issues }", variables: {r: "{repo}"}}, free: [body.variables.first]}
  - {name: ask.badly, backend: api, grant: {path: /files/errors, graphql: {query: "{ issues }"}}}
  - {name: put.json, backend: api, grant: {method: PUT, path: /echo, free: [body]}}
  - {name: put.csv, backend: api, grant: {method: PUT, path: /echo, headers: {Content-Type: text/csv}, free: [body]}}
  - {name: form, backend: api, grant: {method: POST, path: /echo, form: {kind: note}, free: [form.text]}}
  - {name: upload, backend: api, grant: {method: POST, path: /echo, files: {doc: a.txt}}}
  - {name: pages, backend: api, grant: {method: GET, path: /pages, free: [query.page]}}
  - {name: cursors, backend: api, grant: {method: GET, path: /cursors, free: [query.q], follow: {query: [after]}}}
  - {name: first, backend: api, grant: {method: GET, path: /cursors}}
  - {name: mail, backend: api, grant: {method: GET, path: /mail, readable_mail: true}}
  - {name: clone, backend: api, grant: {git: {repo: acme/api}}}
`
)

// startAPI serves an upstream that answers by its path, and an issuer in front of it. hanging gets each request that hangs.
func startAPI(t testing.TB, actions, policy string) (_ *apitest.API, url string, hanging chan *http.Request) {
	hanging = make(chan *http.Request, 1)
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		reply := func(contentType, text string) {
			w.Header().Set("Content-Type", contentType)
			_, _ = io.WriteString(w, text) //nolint:gosec // No browser reads it.
		}
		switch r.URL.Path {
		case "/files/key":
			reply("application/json", fmt.Sprintf(`[%q]`, r.Header.Get("Authorization")))
		case "/mail":
			text := base64.URLEncoding.EncodeToString([]byte("Your key is: " + apiKey + "."))
			reply("application/json", fmt.Sprintf(`{"id":"1","payload":{"mimeType":"text/plain","body":{"data":%q}}}`, text))
		case "/files/errors":
			reply("application/json", `{"data":null,"errors":[{"message":"no such field"}]}`)
		case "/files/a.png":
			reply("image/png", "\x89PNG")
		case "/files/a.zip":
			reply("application/zip", "PK\x00\xff")
		case "/files/huge.zip":
			reply("application/zip", strings.Repeat("\x00", 200<<10))
		case "/files/endless":
			for w.Header().Set("Content-Type", "application/json"); r.Context().Err() == nil; {
				_, _ = io.WriteString(w, strings.Repeat("é", 1000))
			}
		case "/files/broken":
			w.Header().Set("Content-Length", "100")
			reply("text/plain", "the start")
		case "/files/none":
			http.Error(w, "no such file", http.StatusNotFound)
		case "/files/moved":
			http.Redirect(w, r, "/files/a.png", http.StatusFound)
		case "/files/hang":
			hanging <- r
			<-r.Context().Done()
		case "/pages", "/cursors":
			w.Header().Set("Link", map[string]string{"/pages": `</pages?page=2>; rel="next"`, "/cursors": `</cursors?q=x&after=c1>; rel="next"`}[r.URL.Path])
			reply("application/json", fmt.Sprintf(`{"asked":%q}`, r.URL.RawQuery))
		default:
			reply("text/plain", fmt.Sprintf("%s %s %s%s %s", r.Method, r.RequestURI, r.Header.Get("X-Note"), r.Header.Get("Content-Type"), body))
		}
	}))
	t.Cleanup(upstream.Close)
	return apitest.Start(t, servertest.Options{Files: map[string]string{"key": apiKey}, Policy: policy, YAML: fmt.Sprintf(
		"limits: {requests_per_second: 100000}\nbackends: [{name: api, type: gateway, upstream: %q, secret_file: key}]\n%s", upstream.URL, actions)}), upstream.URL, hanging
}

func TestAnHTTPToolWritesItsRequest(t *testing.T) {
	a, _, _ := startAPI(t, apiActions, "")
	session, turn := turnOf(a, "")
	c := mcptest.Connect(t, a.URL, turn, mcptest.Newer, nil)
	tools := c.List()
	for name, want := range map[string]string{
		"get": "X-Note path q tag", "send": "body_id parts.0.text query_id to", "issue": "n request why", "search": "first repo", "cursors": "next_page q",
	} {
		if got := slices.Sorted(maps.Keys(tools[name].InputSchema.(object)["properties"].(object))); strings.Join(got, " ") != want {
			t.Errorf("%s takes %v", name, got)
		}
	}
	if tools["clone"] != nil || !tools["get"].Annotations.ReadOnlyHint || tools["issue"].Annotations.ReadOnlyHint || tools["pages"].Description != "Sends GET /pages." {
		t.Errorf("the tools are %v", tools)
	}

	c.Call("get", `{"path":"my notes/a+b.md","q":"a&b=c","tag":["x",7],"X-Note":"hi"}`).OK("GET /files/my%20notes/a%2Bb.md?q=a%26b%3Dc&tag=x&tag=7 hi")
	c.Call("get", `{"path":null,"q":null}`).OK("GET /files ")
	c.Call("send", `{"to":"bob","parts.0.text":"a\"\nb","body_id":12345678901234567890,"query_id":"3"}`).
		OK(`POST /echo?id=3&v=2 application/json {"id":12345678901234567890,"parts":[{"kind":"text","text":"a\"\nb"}],"to":"bob"}`)
	c.Call("issue", `{"n":[7],"request":"GET /echo/version"}`).OK("GET /echo/version")
	c.Call("issue", `{"n":[7],"request":"PATCH /echo/{n}","why":"done"}`).OK(`PATCH /echo/7 application/json {"state":"closed","why":"done"}`)
	c.Call("search", `{"repo":"Acme/API","first":5}`).OK(`{ issues }","variables":{"first":5,"r":"acme/api"}}`)
	c.Call("put_json", `{"body":[1,{"a":null}]}`).OK(`application/json [1,{"a":null}]`)
	c.Call("put_csv", `{"body":"a,b\n"}`).OK("text/csv a,b\n")
	c.Call("form", `{"text":"a&kind=other"}`).OK("kind=note&text=a%26kind%3Dother")
	c.Call("upload", `{"doc":{"base64":"aGVsbG8=","type":"text/plain"}}`).OK(`name="doc"; filename="a.txt"`, "\r\nhello\r\n")
	used := records(t, a, session.Session, audit.LeaseUsed)
	if denied := records(t, a, session.Session, audit.Denied); len(denied) > 0 || len(used) != 10 || used[0].Tool != "upload" || used[0].Detail != "POST /echo" {
		t.Errorf("the log has %+v and %+v", denied, used)
	}

	c.Call("get", `{"path":"../admin"}`).Failed("outside_grant")
	c.Call("get", `{"path":"a?b"}`).Failed("outside_grant")
	c.Call("get", `{"X-Note":"a\r\nHost: other"}`).Failed("X-Note must be one line")
	c.Call("get", `{"q":{"a":1}}`).Failed("q must be a string")
	c.Call("upload", `{"doc":{"name":"b.txt","text":"x"}}`).Failed("must be a.txt")
	c.Call("issue", `{"n":[7],"request":"DELETE /echo/{n}"}`).Failed("request must be one of")
	c.Call("issue", `{"n":[7],"request":"GET /echo/version","why":"x"}`).Failed("why is not a part of GET /echo/version")
	c.Call("issue", `{"n":[7,8],"request":"PATCH /echo/{n}"}`).Failed("must have one value")
	if sent := records(t, a, session.Session, audit.LeaseUsed); len(sent) != len(used) {
		t.Errorf("a refused call was sent: %+v", sent[0])
	}
}

func TestAnHTTPToolsReply(t *testing.T) {
	a, _, hanging := startAPI(t, apiActions, "")
	session, turn := turnOf(a, "")
	c := mcptest.Connect(t, a.URL, turn, mcptest.Older, nil)
	get := func(path string) mcptest.Result { return c.Call("get", `{"path":"`+path+`"}`) }
	echoed := get("key").OK("Bearer ")
	if all, _ := json.Marshal(echoed.CallToolResult); strings.Contains(string(all), apiKey) || !strings.Contains(string(all), `{"body":["Bearer `) || echoed.Lease("state") != "ended" {
		t.Errorf("the result is %s", all)
	}
	c.Call("mail", `{}`).OK("Your key is: " + strings.Repeat("*", len(apiKey)) + ".")
	if image, ok := get("a.png").OK().Content[0].(*sdk.ImageContent); !ok || string(image.Data) != "\x89PNG" {
		t.Errorf("the image is %v", image)
	}
	if file, ok := get("a.zip").OK().Content[0].(*sdk.EmbeddedResource); !ok || string(file.Resource.Blob) != "PK\x00\xff" {
		t.Errorf("the file is %v", file)
	}
	get("huge.zip").Failed("larger than the 96 KiB")
	if cut := get("endless").OK("éé", "cut after 96 KiB"); len(cut.Text()) > 97<<10 || cut.StructuredContent != nil {
		t.Errorf("the result has %d bytes", len(cut.Text()))
	}
	get("broken").Failed("cut short")
	get("none").Failed("no such file", "404 Not Found")
	c.Call("ask_badly", `{}`).Failed("no such field")
	get("errors").OK("no such field")
	get("moved").Failed("302", "Location: /files/a.png")

	c.Call("pages", `{}`).OK(`the same call with {"page":"2"}`)
	c.Call("first", `{}`).OK("does not allow")
	next := c.Call("cursors", `{"q":"x"}`).OK().StructuredContent.(object)["next"].(object)["next_page"]
	c.Call("cursors", fmt.Sprintf(`{"q":"x","next_page":%q}`, next)).OK("after=c1&q=x")
	c.Call("cursors", fmt.Sprintf(`{"q":"y","next_page":%q}`, next)).Failed("from another call")
	_, other := turnOf(a, "")
	mcptest.Connect(t, a.URL, other, mcptest.Older, nil).Call("cursors", fmt.Sprintf(`{"q":"x","next_page":%q}`, next)).Failed("from another call")

	revoked := c.Start("get", `{"path":"hang"}`)
	request := <-hanging
	a.Do(a.Root(), http.MethodPost, "/v1/admin/revocations", object{"session": session.Session, "reason": "a test"}).Want(http.StatusOK)
	<-request.Context().Done()
	(<-revoked).Failed("An admin revoked")
}
