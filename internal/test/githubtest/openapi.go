package githubtest

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"

	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

var (
	reference = regexp.MustCompile(`"\$ref":\s*"#/components/([^/"]+)/([^"]+)"`)
	pathPlace = regexp.MustCompile(`\{(\w+)\}`)

	loadOnce  sync.Once
	loaded    *openapi3.T
	errLoaded error
)

// description is the part of GitHub's OpenAPI description that covers our routes.
// It judges shape only: it accepts an empty list, and a misspelt member.
type description struct{ *openapi3.T }

// DescriptionFile returns the path of GitHub's whole OpenAPI description. It needs npm.
func DescriptionFile(t testing.TB) string {
	t.Helper()
	return filepath.Join(testenv.NPM(t, "@octokit/openapi@24.0.0"), "node_modules/@octokit/openapi/generated/api.github.com.json")
}

// Description returns the part of GitHub's description that covers the stand-in's routes. It needs npm.
func Description(t testing.TB) *openapi3.T { return loadDescription(t).T }

func loadDescription(t testing.TB) *description {
	t.Helper()
	file := DescriptionFile(t)
	loadOnce.Do(func() { loaded, errLoaded = readDescription(file) })
	if errLoaded != nil {
		t.Fatal(errLoaded)
	}
	return &description{loaded}
}

// readDescription keeps our routes and what they refer to, as the whole is 13 MB.
func readDescription(path string) (*openapi3.T, error) {
	type table map[string]map[string]json.RawMessage
	type document struct {
		OpenAPI    string          `json:"openapi"`
		Info       json.RawMessage `json:"info"`
		Servers    json.RawMessage `json:"servers"`
		Paths      table           `json:"paths"`
		Components table           `json:"components"`
	}
	var whole document
	data, err := os.ReadFile(filepath.Clean(path))
	if err == nil {
		err = json.Unmarshal(data, &whole)
	}
	if err != nil {
		return nil, err
	}
	part := document{whole.OpenAPI, whole.Info, whole.Servers, table{}, table{}}
	var keep func(from, to table, group, name string)
	keep = func(from, to table, group, name string) {
		if to[group] == nil {
			to[group] = map[string]json.RawMessage{}
		}
		if _, kept := to[group][name]; kept {
			return
		}
		to[group][name] = from[group][name]
		for _, match := range reference.FindAllSubmatch(from[group][name], -1) {
			keep(whole.Components, part.Components, string(match[1]), string(match[2]))
		}
	}
	for _, rt := range routes {
		if rt.path != graphQLPath {
			keep(whole.Paths, part.Paths, rt.path, strings.ToLower(rt.method))
		}
	}
	if data, err = json.Marshal(part); err != nil {
		return nil, err
	}
	return openapi3.NewLoader().LoadFromData(data)
}

func (d *description) check(rt route, c *call, status int, body []byte) error {
	item := d.Paths.Value(rt.path)
	request := &openapi3filter.RequestValidationInput{
		Request: c.Clone(c.Context()), PathParams: map[string]string{},
		Route:   &routers.Route{Spec: d.T, Path: rt.path, PathItem: item, Method: rt.method, Operation: item.GetOperation(rt.method)},
		Options: &openapi3filter.Options{SkipSettingDefaults: true},
	}
	request.Request.Body = io.NopCloser(bytes.NewReader(c.body))
	for _, place := range pathPlace.FindAllStringSubmatch(rt.path, -1) {
		request.PathParams[place[1]] = c.PathValue(place[1])
	}
	if err := openapi3filter.ValidateRequest(c.Context(), request); err != nil {
		return err
	}
	return openapi3filter.ValidateResponse(c.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: request, Status: status, Header: c.reply, Body: io.NopCloser(bytes.NewReader(body)),
		// The description leaves out most failures, even the 401 for a dead token.
		Options: &openapi3filter.Options{IncludeResponseStatus: status/100 == 2},
	})
}
