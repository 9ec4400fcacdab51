package gmailtest

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// Discovery is Gmail's discovery document, as Google publishes it with its Python SDK.
type Discovery struct {
	resource
	RootURL    string
	Parameters map[string]*Schema
	Schemas    map[string]*Schema
	Auth       struct {
		OAuth2 struct{ Scopes map[string]any }
	}
}

type resource struct {
	Methods   map[string]*Method
	Resources map[string]resource
}

// Method is one operation. Path is below RootURL, and a token needs any one of Scopes.
type Method struct {
	ID, HTTPMethod, Path string
	Parameters           map[string]*Schema
	Request, Response    *Schema
	Scopes               []string
}

// Schema describes a parameter or a JSON value.
type Schema struct {
	Ref            string `json:"$ref"`
	Type, Location string
	Enum           []string
	Repeated       bool
	Items          *Schema
	Properties     map[string]*Schema
}

// ReadDiscovery downloads the document, once.
func ReadDiscovery(t testing.TB) *Discovery {
	t.Helper()
	// Nothing of it is run. Python is there only since it decides where the files go.
	bin := testenv.CondaNamed(t, "google-discovery", "--no-deps", "python=3.12", "google-api-python-client=2.193.0")
	path := filepath.Join(bin, "../lib/python3.12/site-packages/googleapiclient/discovery_cache/documents/gmail.v1.json")
	text, err := os.ReadFile(path) //nolint:gosec // The test's own download.
	expect.OK(t, err)
	d := &Discovery{}
	expect.OK(t, json.Unmarshal(text, d))
	return d
}

// All returns every method.
func (r resource) All() (all []*Method) {
	for _, method := range r.Methods {
		all = append(all, method)
	}
	for _, inner := range r.Resources {
		all = append(all, inner.All()...)
	}
	return all
}

// QueryParameter returns one of a method's own or of those that all methods have, or nil.
func (d *Discovery) QueryParameter(m *Method, name string) *Schema {
	if own := m.Parameters[name]; own != nil && own.Location == "query" {
		return own
	}
	return d.Parameters[name]
}

func (d *Discovery) checkQuery(m *Method, query url.Values) error {
	for name, values := range query {
		p := d.QueryParameter(m, name)
		if p == nil || len(values) > 1 && !p.Repeated {
			return fmt.Errorf("the parameter %s is unknown or repeated", name)
		}
		for _, value := range values {
			_, notInt := strconv.Atoi(value)
			if p.Enum != nil && !slices.Contains(p.Enum, value) || p.Type == "integer" && notInt != nil ||
				p.Type == "boolean" && value != "true" && value != "false" {
				return fmt.Errorf("the parameter %s cannot be %q", name, value)
			}
		}
	}
	return nil
}

// checkJSON takes null for any value, as Google's APIs do.
func (d *Discovery) checkJSON(s *Schema, value any) error {
	if s.Ref != "" {
		s = d.Schemas[s.Ref]
	}
	kind := s.Type
	switch v := value.(type) {
	case string:
		kind = "string"
	case float64:
		kind = "integer"
	case bool:
		kind = "boolean"
	case []any:
		kind = "array"
		for i := 0; i < len(v) && s.Items != nil; i++ {
			if err := d.checkJSON(s.Items, v[i]); err != nil {
				return err
			}
		}
	case map[string]any:
		kind = "object"
		for name, member := range v {
			if s.Properties[name] == nil {
				return fmt.Errorf("the member %s is unknown", name)
			}
			if err := d.checkJSON(s.Properties[name], member); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	if kind != s.Type {
		return fmt.Errorf("got %s, want %s", kind, s.Type)
	}
	return nil
}
