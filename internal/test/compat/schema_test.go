package compat

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

func TestOpenAPI(t *testing.T) {
	text, err := os.ReadFile("../../../docs/openapi.yaml")
	expect.OK(t, err)
	keeps(t, "openapi", routesOf(t, string(text)))
}

func TestConfigKeys(t *testing.T) {
	keeps(t, "config", keysOf(t, string(config.Schema(server.Drivers()))))
}

type object = map[string]any

func asObject(v any) object { o, _ := v.(object); return o }
func asList(v any) []any    { l, _ := v.([]any); return l }

// document lists the facts of an OpenAPI description or a JSON Schema.
type document struct {
	surface
	root object
}

func parse(t *testing.T, text string) document {
	d := document{surface: surface{}}
	expect.OK(t, yaml.Unmarshal([]byte(text), &d.root))
	return d
}

func keysOf(t *testing.T, text string) surface {
	d := parse(t, text)
	d.addSchema("config", d.root, true, nil)
	return d.surface
}

func routesOf(t *testing.T, text string) surface {
	d := parse(t, text)
	for path, item := range asObject(d.root["paths"]) {
		for method, operation := range asObject(item) {
			operation, route := asObject(operation), strings.ToUpper(method)+" "+path
			if operation["responses"] == nil {
				continue
			}
			d.add(route)
			for _, p := range slices.Concat(asList(asObject(item)["parameters"]), asList(operation["parameters"])) {
				p := d.resolve(p)
				name := fmt.Sprint(p["in"], ":", p["name"])
				if d.addSchema(route+" "+name, p["schema"], true, nil); p["required"] == true {
					d.add(route + demands + name)
				}
			}
			body := d.resolve(operation["requestBody"])
			if d.addContent(route+" body", body, true); body["required"] == true {
				d.add(route + demands + "body")
			}
			for status, response := range asObject(operation["responses"]) {
				d.add(route, status)
				// A response that routes share is listed once.
				at := route + " " + status
				if ref, ok := asObject(response)["$ref"].(string); ok {
					at = strings.TrimPrefix(ref, "#/components/")
					d.add(route, status, "is", at)
				}
				d.addContent(at, d.resolve(response), false)
			}
		}
	}
	return d.surface
}

func (d document) resolve(node any) object {
	ref, ok := asObject(node)["$ref"].(string)
	if !ok {
		return asObject(node)
	}
	node = d.root
	for _, name := range strings.Split(ref, "/")[1:] {
		node = asObject(node)[name]
	}
	return d.resolve(node)
}

func (d document) addContent(at string, message object, input bool) {
	for mediaType, content := range asObject(message["content"]) {
		d.addSchema(at+" "+strings.TrimPrefix(mediaType, "application/"), asObject(content)["schema"], input, nil)
	}
}

// addSchema takes a required member as a duty in what users send, and as a promise in what they get.
func (d document) addSchema(at string, node any, input bool, within []string) {
	if ref, ok := asObject(node)["$ref"].(string); ok {
		if slices.Contains(within, ref) {
			return
		}
		within = append(slices.Clip(within), ref)
	}
	schema := d.resolve(node)
	if schema == nil {
		return
	}
	d.add(at)
	for keyword, verb := range map[string]string{"type": "is", "enum": "may be", "const": "may be"} {
		values := asList(schema[keyword])
		if values == nil && schema[keyword] != nil {
			values = []any{schema[keyword]}
		}
		for _, value := range values {
			d.add(at, verb, fmt.Sprintf("%#v", value))
		}
	}
	for _, name := range asList(schema["required"]) {
		if input {
			d.add(at + demands + fmt.Sprint(name))
		} else {
			d.add(at, "always has", fmt.Sprint(name))
		}
	}
	for name, member := range asObject(schema["properties"]) {
		d.addSchema(at+"."+name, member, input, within)
	}
	d.addSchema(at+"[]", schema["items"], input, within)
	d.addSchema(at+".*", schema["additionalProperties"], input, within)
	for _, part := range slices.Concat(asList(schema["allOf"]), asList(schema["anyOf"]), asList(schema["oneOf"])) {
		d.addSchema(at, part, input, within)
	}
	// The config's schema tells the types of backend apart in this way.
	kind := asObject(asObject(asObject(schema["if"])["properties"])["type"])["const"]
	d.addSchema(fmt.Sprintf("%s(%v)", at, kind), schema["then"], input, within)
}

func TestOpenAPIBreaksAreCaught(t *testing.T) {
	judge(t, `
paths:
  /a:
    post:
      parameters: [{in: query, name: q, schema: {}}]
      requestBody: {content: {application/json: {schema: {$ref: "#/In"}}}}
      responses: {"200": {content: {application/json: {schema: {$ref: "#/Out"}}}}, "404": {}}
In: {required: [x], properties: {x: {enum: [a, b]}, z: {type: string}}}
Out: {required: [id], properties: {id: {}}}
`, func(text string) surface { return routesOf(t, text) },
		edit{"/a:", "/b:", "gone: POST /a"},
		edit{`, "404": {}`, "", "gone: POST /a 404"},
		edit{", z: {type: string}", "", "gone: POST /a body json.z"},
		edit{"[a, b]", "[a]", `may be "b"`},
		edit{"[x]", "[x, z]", "demands z"},
		edit{"name: q", "name: q, required: true", "demands query:q"},
		edit{"[id]", "[]", "always has id"},
		edit{"[x]", "[]", ""},
		edit{"[a, b]}", "[a, b, c]}, w: {required: [v]}", ""},
		edit{"[id], properties: {", "[id, more], properties: {more: {}, ", ""},
	)
}

func TestConfigBreaksAreCaught(t *testing.T) {
	judge(t, string(config.Schema(server.Drivers())), func(text string) surface { return keysOf(t, text) },
		edit{`"max_depth":`, `"depth":`, "gone: config.sessions.max_depth"},
		edit{`"token_role":`, `"role":`, "gone: config.backends[](vault).token_role"},
		edit{`"max_depth":`, `"more": {}, "max_depth":`, ""},
	)
}
