package gateway_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/gateway"
	"github.com/jitissuer/jit-issuer/internal/gateway/mcpclient"
	"github.com/jitissuer/jit-issuer/internal/gateway/rest"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

const (
	page     = docstest.Page("backends/gateway.md")
	httpPage = docstest.Page("backends/gateway-http.md")
)

func TestTheDocs(t *testing.T) {
	w := start(t, page.Example(t, "thread.forward"), nil)
	send(t, w.thread(t, "42"), "GET /threads/42", "").is(t, 200, "")
	lease := acquire(t, w.turn, "thread.forward", client.Args{"thread": "42", "to": []string{"legal@example.com"}})
	send(t, lease, "POST /threads/42/forward", `{"to":["legal@example.com"],"note":"See this."}`).is(t, 200, "")
	for section, page := range map[any]docstest.Page{
		&gateway.Config{}: page, &gateway.Grant{}: page, &rest.Grant{}: httpPage, &rest.Request{}: httpPage, &rest.Follow{}: httpPage,
		&mcpclient.Grant{}: mcpPage,
	} {
		for field := range reflect.TypeOf(section).Elem().Fields() {
			if key := field.Tag.Get("yaml"); key != "" && key != ",inline" && !strings.Contains(page.Text(t), "| `"+key+"` |") {
				t.Errorf("%s has no row", key)
			}
		}
	}
}

func TestFaultsInTheConfig(t *testing.T) {
	const file = "upstream: https://mail.example.com, secret_file: mail-token"
	for _, c := range []struct{ backend, grant, want string }{
		{"upstream: https://mail.example.com", "", "exactly one of"},
		{"secret_file: mail-token", "", "upstream: is missing"},
		{"upstream: http://mail.example.com, secret_file: mail-token", "", "upstream"},
		{file + ", secret_header: Cookie", "", "cannot carry a secret"},
		{file + ", reply_headers: [set-cookie]", "", "reply_headers"},
		{file + ", max_body_bytes: -1", "", "out of range"},
		{"upstream: https://mail.example.com, github: {app_id: 1, private_key_file: k}", "", "go nowhere else"},
		{"upstream: https://mail.example.com, vault: {address: https://vault.example.com, token_file: k, path: kv/a}", "", "vault.field"},
		{"upstream: https://mail.example.com, oauth: {token_url: http://idp.example.com, client_id: a, client_secret_file: k}", "", "oauth.token_url"},
		{"github: {app_id: 1, private_key_file: k}", `method: GET, path: "/{a}"`, "grant.github: is needed"},
		{"github: {app_id: 1, private_key_file: k}", `method: GET, path: "/{a}", github: {permissions: {issues: read}}`, "github.repositories: is empty"},
		{file, `method: GET, path: "/Orders(Id='{a}')"`, "give the argument a pattern"},
		{file, `method: GET, path: /x`, "does not use a"},
		{file, `method: TRACE, path: "/{a}"`, "method: must be one of"},
		{file, `method: GET, path: "{a}"`, "must start with a slash"},
		{file, `method: GET, path: "/x/../{a}"`, "only dots"},
		{file, `method: GET, path: "/x?id={a}"`, "grant.path"},
		{file, `method: GET, path: /x, query: {q: "from:{a}"}`, "give the argument a pattern"},
		{file, `method: GET, path: /x, body: {id: "{a}"}`, "only look like a limit"},
		{file, `method: GET, path: "/{a}", max_uses: 0`, "would allow nothing"},
		{file, `method: GET, path: "/{a}", free: [query]`, "is not a part"},
		{file, `method: GET, path: "/{a}", free: [header.range]`, "not a header that a grant"},
		{file, `method: GET, path: "/{a}", free: [query._method]`, "could take"},
		{file, `method: GET, path: /x, query: {to: "{a}"}, free: ["query.to[]"]`, "could take"},
		{file, `method: GET, path: "/{a}", headers: {Host: x}`, "not a header that a grant"},
		{file, `method: POST, path: /x, body: {to: "{a}"}, free: [body.To]`, "could take"},
		{file, `method: POST, path: /x, body: {to: "{a}"}, free: [query.to]`, "could take"},
		{file, `method: POST, path: /x, body: {mail: {to: "{a}"}}, free: [query.mail.to]`, "could take"},
		{file, `method: POST, path: /x, query: {"filter[owner]": "{a}"}, free: [body.filter.owner]`, "could take"},
		{file, `method: POST, path: /x, body: {to: "{a}"}, free: [body]`, "wholly free"},
		{file, `method: POST, path: /x, body: {to: "{a}"}, headers: {Content-Type: text/plain}`, "cannot be matched"},
		{file, `method: POST, path: "/{a}", free: [body], headers: {Content-Type: application/x-www-form-urlencoded}`, "form cannot be free"},
		{file, `method: POST, path: "/{a}", mcp: {tool: x}`, "takes the place"},
		{file, `path: /mcp, mcp: {tool: "{a}"}`, "mcp.tool"},
		{file + ", secret_query: key, secret_scheme: Bearer", "", "takes the place of secret_header"},
		{file + `, secret_query: "a&b"`, "", "cannot carry a secret"},
		{file + ", check_path: user", "", "check_path"},
		{file + ", secret_query: key", `method: GET, path: "/{a}", free: [query.Key]`, "carries the backend's secret"},
		{file + ", secret_query: key", `requests: [{method: GET, path: "/{a}", follow: {query: [key]}}]`, "requests[0].query: key carries"},
		{file, `requests: []`, "write 1 to 64"},
		{file, `method: GET, requests: [{method: GET, path: "/{a}"}]`, "move those into its entries"},
		{file, `requests: [{method: GET, path: "/{a}"}, {method: GET, path: /x, max_uses: 0}]`, "requests[1].max_uses"},
		{file, `requests: [{method: GET, path: /x}]`, "does not use a"},
		{file, `method: POST, path: /x, body: {to: "{a}"}, ignore_empty: [body.to]`, "bound or free already"},
		{file, `method: POST, path: "/{a}", ignore_empty: [body.x.y]`, "name the outer member"},
		{file, `method: GET, path: "/{a}", repeat: [query.label]`, "repeat[0]"},
		{file, `method: GET, path: "/{a}", any_case: [b]`, "any_case[0]"},
		{file, `method: GET, path: "/{a}", one_segment: [b]`, "one_segment[0]"},
		{file, `method: GET, path: "/{a}", path_escapes: '\'`, "path_escapes"},
		{file, `method: GET, path: "/x%2F..%2F{a}"`, "only dots"},
		{file, `method: GET, path: "/{a}", follow: {paths: ["/x*"]}`, "one whole segment"},
		{file, `method: GET, path: /x, query: {to: "{a}"}, follow: {query: [To]}`, "could take"},
		{file, `method: POST, path: "/{a}", follow: {query: [page]}`, "page links of a GET"},
		{file, `method: POST, path: /x, form: {to: "{a}"}, free: [body.note]`, "is the whole body"},
		{file, `method: POST, path: /x, form: {to: "{a}"}, free: [query.to]`, "could take"},
		{file, `method: POST, path: /x, query: {to: "{a}"}, free: [file.to]`, "could take"},
		{file, `method: POST, path: "/{a}", free: [form._method]`, "could take"},
		{file, `path: /x, graphql: {query: "{me}", variables: {id: "{a}"}}`, "no variable $id"},
		{file, `path: "/{a}", graphql: {query: "{me}", operation_name: Me}`, "no operation"},
		{file, `path: "/{a}", graphql: {query: "{me}"}, free: [body.extensions]`, "could choose another query"},
		{file, `path: "/{a}", graphql: {query: "{me}"}, free: [query.documentId]`, "could choose another query"},
	} {
		_, err := servertest.New(t, servertest.Options{YAML: "backends: [{name: b, type: gateway, " + c.backend + "}]\n" +
			"actions: [{name: x, backend: b, args: [{name: a, type: string}], grant: {" + c.grant + "}}]\n"}).Load()
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s; %s: got %v, want %q", c.backend, c.grant, err, c.want)
		}
	}
}

func TestNamesThatAreApartMayBeFree(t *testing.T) {
	_, err := servertest.New(t, servertest.Options{YAML: inbox + `actions:
  - name: search
    backend: inbox
    grant: {method: POST, path: /x, query: {filter.owner: me}, body: {mail: {to: me}}, free: [query.filter.state, body.mail.note]}
`}).Load()
	expect.OK(t, err)
}
