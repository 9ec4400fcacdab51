package openapi

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

func shop(t testing.TB) string {
	text, err := os.ReadFile("testdata/shop.yaml")
	expect.OK(t, err)
	return string(text)
}

func plan(text string, opts Options) (Plan, error) {
	d, err := parse([]byte(text))
	if err != nil {
		return Plan{}, err
	}
	opts.Backend = "shop"
	return d.Plan(&config.Config{}, opts)
}

func TestWhatIsWritten(t *testing.T) {
	want, err := os.ReadFile("testdata/shop.want")
	expect.OK(t, err)
	for _, text := range []string{shop(t), "\ufeff" + strings.ReplaceAll(shop(t), "\n", "\r\n") + "\r\n"} {
		p, err := plan(text, Options{Picks: []string{"orders/list", "order.edit=PATCH /orders/{order-id}", "POST /photos", "putLogo"}, Free: []string{"note"}})
		expect.OK(t, err)
		if got := "backends:\n" + p.Backends + "actions:\n" + p.Actions + "# " + strings.Join(p.Warnings, "\n# ") + "\n"; got != string(want) {
			t.Errorf("got\n%s", got)
		}
	}
}

func TestHowTheSecretIsSent(t *testing.T) {
	for schemes, want := range map[string]string{ //nolint:gosec // Names of keys.
		`{a: {type: apiKey, in: query, name: key}}`:                                             "secret_query: key",
		`{a: {type: apiKey, in: query, name: key}, b: {type: apiKey, in: header, name: X-Key}}`: "secret_header: X-Key",
		`{a: {type: apiKey, in: header, name: Authorization}}`:                                  "secret_scheme: (none)",
		`{a: {type: basic}}`:                    "secret_scheme: Basic",
		`{a: {type: basic}, b: {type: oauth2}}`: "secret_file: shop-token",
	} {
		p, err := plan(`{swagger: "2.0", host: shop.example.com, paths: {/a: {get: {}}}, securityDefinitions: `+schemes+`}`, Options{Picks: []string{"GET /a"}})
		if err != nil || !strings.HasSuffix(p.Backends, want+"\n") {
			t.Errorf("%s gave %s, %v", schemes, p.Backends, err)
		}
	}
}

func TestBadInput(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("something was fetched") }))
	defer elsewhere.Close()
	_, err := Read(elsewhere.URL + "/openapi.json")
	expect.Error(t, err, "nothing is fetched")
	withBody := func(schema string) string {
		return `{openapi: 3.0.0, servers: [{url: "https://shop.example.com"}], loop: {$ref: "#/loop"}, self: {allOf: [{$ref: "#/self"}]},
			paths: {/a: {post: {operationId: a, requestBody: {content: {application/json: {schema: ` + schema + `}}}}}}}`
	}
	bomb := "openapi: 3.0.0\nl0: &l0 [x]\n"
	for i := range 60 {
		bomb += fmt.Sprintf("l%d: &l%[1]d {<<: [*l%d, *l%[2]d], a: *l%[2]d}\n", i+1, i)
	}
	for text, want := range map[string]string{
		"": "neither OpenAPI 3 nor Swagger 2", "<html>: <a>: b": "neither JSON nor YAML", `{"openapi": "3.0.0", "paths": [}`: "neither JSON nor YAML",
		strings.Repeat(" ", maxFileBytes+1):                            "larger than 32 MiB",
		strings.Repeat("[", 1<<20):                                     "neither JSON nor YAML",
		bomb + "swagger: *l60":                                         "no operations",
		strings.TrimPrefix(bomb, "openapi: 3.0.0\n") + "openapi: *l60": "neither OpenAPI 3 nor Swagger 2",
		withBody(`{type: [` + strings.Repeat("a,", 20000) + `]}`):      "too many",
		bomb + "paths: *l60":                                           "no operations",
		withBody(`{$ref: "` + elsewhere.URL + `/a.json"}`):             "nothing is fetched",
		withBody(`{$ref: "testdata/shop.yaml#/info"}`):                 "outside the file",
		withBody(`{$ref: "#/missing"}`):                                "which the file lacks",
		withBody(`{$ref: "#/loop"}`):                                   "circle",
		withBody(`{$ref: "#/self"}`):                                   "contain themselves",
		`{swagger: "2.0", paths: {/a: {get: {}}}}`:                     "--upstream",
	} {
		_, err := plan(text, Options{Picks: []string{"a"}})
		expect.Error(t, err, want)
	}
	for want, opts := range map[string]Options{
		"did you mean orders/list": {Picks: []string{"list"}},
		"is taken":                 {Picks: []string{"a=orders/list", "a=putLogo"}},
		"is not a name":            {Picks: []string{`a"b=putLogo`}},
		"check the spelling":       {Picks: []string{"orders/list"}, Bind: []string{"stat"}},
		"no type of argument fits": {Picks: []string{"PATCH /orders/{order-id}"}, Bind: []string{"address"}},
		"needs no arguments":       {Picks: []string{"orders/list"}, With: []string{"putLogo"}},
		"at most 100":              {Picks: make([]string, 101)},
	} {
		_, err := plan(shop(t), opts)
		expect.Error(t, err, want)
	}
}

// Whatever a description says, it gives one action with the name that the user chose, and no other key.
func FuzzADescriptionStaysData(f *testing.F) {
	f.Add(shop(f))
	f.Add(`{"swagger":"2.0","paths":{"/{a}\n- name: b":{"get":{"summary":"x\"}\n","parameters":[{"in":"query","name":"a: b\n#","required":true}]}}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		d, err := parse([]byte(text))
		if err != nil {
			return
		}
		for _, op := range d.Operations {
			p, err := d.Plan(&config.Config{}, Options{Backend: "shop", Upstream: "https://shop.example.com", Picks: []string{"mine=" + op.Request()}})
			if err != nil {
				continue
			}
			written, err := decode([]byte("actions:\n" + p.Actions))
			actions := asObject(written).list("actions")
			if err != nil || len(asObject(written)) != 1 || len(actions) != 1 || asObject(actions[0]).text("backend") != "shop" {
				t.Errorf("wrote %s, %v", p.Actions, err)
			}
		}
	})
}

func TestADescriptionCannotPassOneOperationOffAsAnother(t *testing.T) {
	const text = `{swagger: "2.0", host: shop.example.com, paths: {
		/a: {delete: {operationId: GET /user}, put: {operationId: me=getUser}, post: {operationId: twice}, patch: {operationId: GET /none}},
		/user: {get: {operationId: getUser}, head: {operationId: twice}}}}`
	for _, pick := range []string{"GET /user", "me=getUser"} {
		if p, err := plan(text, Options{Picks: []string{pick}}); err != nil || !strings.Contains(p.Actions, "path: /user") {
			t.Errorf("%s gave %s, %v", pick, p.Actions, err)
		}
	}
	for pick, want := range map[string]string{"twice": "POST /a and HEAD /user", "GET /none": "no operation"} {
		_, err := plan(text, Options{Picks: []string{pick}})
		expect.Error(t, err, want)
	}
}

func TestParametersThatOverrideTheRequest(t *testing.T) {
	with := func(parameter string) (Plan, error) {
		return plan(`{swagger: "2.0", host: shop.example.com, paths: {"/a/{user_id}": {get: {operationId: a, parameters: [{in: query, `+parameter+`}]}}}}`,
			Options{Picks: []string{"a"}})
	}
	for name, free := range map[string]bool{"userId": false, "user_id[]": false, "sudo[]": false, "api-key": false, "access-token": false, "method": true, "page_token": true} {
		if p, err := with(`name: "` + name + `"`); err != nil || strings.Contains(p.Actions, "free:") != free {
			t.Errorf("%s gave %s, %v", name, p.Actions, err)
		}
	}
	if p, err := with("name: sudo, required: true"); err != nil || !strings.Contains(fmt.Sprint(p.Warnings), "query.sudo") {
		t.Errorf("got %v, %v", p.Warnings, err)
	}
	_, err := with("name: _method, required: true")
	expect.Error(t, err, "another method")
}

func TestTheUserIsToldWhereTheFileSendsTheSecret(t *testing.T) {
	p, err := plan(`{swagger: "2.0", paths: {/a: {post: {}}}, securityDefinitions: {a: {type: apiKey, in: query, name: title}}}`,
		Options{Picks: []string{"POST /a"}, Upstream: "https://shop.example.com"})
	if err != nil || !strings.Contains(fmt.Sprint(p.Warnings), `query parameter "title"`) {
		t.Errorf("got %v, %v", p.Warnings, err)
	}
}
