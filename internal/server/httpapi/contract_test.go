package httpapi_test

import (
	"flag"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/go-chi/chi/v5"

	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

// TestMain requires that a run of the whole suite has exercised every described operation.
func TestMain(m *testing.M) {
	code := m.Run()
	for _, name := range []string{"run", "skip", "list", "fuzz"} {
		if code != 0 || testing.Short() || flag.Lookup("test."+name).Value.String() != "" {
			os.Exit(code)
		}
	}
	if contract, err := apitest.Load(); err == nil && len(contract.Unexercised()) > 0 {
		fmt.Println("FAIL: no test calls these operations of openapi.yaml with success:", contract.Unexercised())
		os.Exit(1)
	}
}

func TestEveryRouteIsDescribed(t *testing.T) {
	t.Parallel()
	contract, err := apitest.Load()
	expect.OK(t, err)
	ours := regexp.MustCompile(`^/(v1|oauth|\.well-known)/`)
	router := servertest.Start(t, servertest.Options{}).Server.Handler().(chi.Routes)
	expect.OK(t, chi.Walk(router, func(method, route string, _ http.Handler, _ ...func(http.Handler) http.Handler) error {
		if item := contract.Paths.Value(route); ours.MatchString(route) && (item == nil || item.GetOperation(method) == nil) {
			t.Errorf("openapi.yaml lacks %s %s", method, route)
		}
		return nil
	}))
}

// An object that says nothing of additional properties would let any member through.
func TestEveryDescribedObjectSaysWhatElseItTakes(t *testing.T) {
	t.Parallel()
	contract, err := apitest.Load()
	expect.OK(t, err)
	seen := map[*openapi3.Schema]bool{}
	var walk func(where string, ref *openapi3.SchemaRef)
	walk = func(where string, ref *openapi3.SchemaRef) {
		if ref == nil || seen[ref.Value] {
			return
		}
		schema := ref.Value
		seen[schema] = true
		if extra := schema.AdditionalProperties; schema.Type.Is("object") && extra.Has == nil && extra.Schema == nil {
			t.Errorf("%s needs additionalProperties", where)
		}
		walk(where, schema.Items)
		for name, property := range schema.Properties {
			walk(where+" "+name, property)
		}
	}
	for path, item := range contract.Paths.Map() {
		for _, operation := range item.Operations() {
			var contents []openapi3.Content
			if operation.RequestBody != nil {
				contents = append(contents, operation.RequestBody.Value.Content)
			}
			for _, response := range operation.Responses.Map() {
				contents = append(contents, response.Value.Content)
			}
			for _, content := range contents {
				for _, media := range content {
					walk(path, media.Schema)
				}
			}
		}
	}
}

func TestDiscoveryAndHealth(t *testing.T) {
	a := start(t, servertest.Options{})
	for _, path := range []string{"/.well-known/oauth-authorization-server", "/.well-known/openid-configuration"} {
		a.Do(nobody, get, path, nil, http.Header{"X-Forwarded-Host": {"other.example.com"}}).Has(
			"issuer", a.URL, "token_endpoint", a.URL+"/oauth/token", "jwks_uri", a.URL+"/.well-known/jwks.json",
			"authorization_details_types_supported", "[contacts.read thread.forward thread.read]")
	}
	a.Do(nobody, get, "/.well-known/jwks.json", nil).Has("keys.#", "1")
	a.Do(nobody, get, "/healthz", nil).Want(200)
	a.Do(nobody, get, "/readyz", nil).Want(200)
	a.Do(nobody, get, "/metrics", nil).Want(200)
	a.Do(nobody, get, "/v1/nothing", nil).Refused(404, "not_found")
	if allow := a.Do(nobody, get, "/oauth/token", nil).Want(405).Header.Get("Allow"); allow != post {
		t.Errorf("Allow is %q", allow)
	}
}
