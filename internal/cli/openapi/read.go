// Package openapi writes gateway actions for operations of an OpenAPI 3 or Swagger 2 description. It reads only the
// one file, and of that only what the picked operations need, so a flaw elsewhere in it does no harm.
package openapi

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/internal/printable"
)

const (
	// maxFileBytes is over twice the size of GitHub's description.
	maxFileBytes = 32 << 20
	// maxHops bounds a chain of references.
	maxHops = 32
)

// Description is a file that describes an API.
type Description struct {
	// Operations are in the order of their paths.
	Operations []*Operation
	root       object
	schemes    []object
}

// Operation is one method of one path.
type Operation struct {
	ID      string `json:"id"`
	Method  string `json:"method"`
	Path    string `json:"path"`
	Summary string `json:"summary"`

	spec, pathItem object
}

// Request returns the method and the path.
func (o *Operation) Request() string { return o.Method + " " + o.Path }

// Read reads a description in JSON or YAML.
func Read(path string) (*Description, error) {
	if strings.Contains(path, "://") {
		return nil, errors.New("nothing is fetched; download the description, and name the file")
	}
	file, err := os.Open(path) //nolint:gosec // The user names it.
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	d, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return d, nil
}

func parse(data []byte) (*Description, error) {
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("it is larger than %d MiB; cut it down to the paths that you need", maxFileBytes>>20)
	}
	value, err := decode(bytes.TrimPrefix(data, []byte("\ufeff")))
	if err != nil {
		return nil, fmt.Errorf("it is neither JSON nor YAML: %.300s", err.Error())
	}
	d := &Description{root: asObject(value)}
	if !d.hasVersion("openapi", "3") && !d.isSwagger() {
		return nil, errors.New("it is neither OpenAPI 3 nor Swagger 2, which have the key openapi or swagger at the top")
	}
	d.schemes = d.securitySchemes()
	paths := d.root.object("paths")
	for _, path := range paths.names() {
		// A path that is kept in another file has no operations here.
		item, _ := d.resolve(paths[path])
		for _, method := range []string{"get", "head", "post", "put", "patch", "delete", "options"} {
			if spec := item.object(method); spec != nil && strings.HasPrefix(path, "/") {
				d.Operations = append(d.Operations, &Operation{
					spec.text("operationId"), strings.ToUpper(method), path, firstSentence(spec.text("summary")), spec, item,
				})
			}
		}
	}
	if len(d.Operations) == 0 {
		return nil, errors.New("it has no operations; if its paths are in other files, bundle them into one")
	}
	return d, nil
}

func (d *Description) isSwagger() bool { return d.hasVersion("swagger", "2") }

// hasVersion formats only a string or a number, because YAML aliases can give a short file a value of any size.
func (d *Description) hasVersion(key, major string) bool {
	switch version := d.root[key].(type) {
	case string, float64:
		return strings.HasPrefix(fmt.Sprint(version), major)
	}
	return false
}

// resolve returns the object that value is, or that it refers to within the file.
func (d *Description) resolve(value any) (object, error) {
	for range maxHops {
		ref := asObject(value).text("$ref")
		if ref == "" {
			return withMerged(asObject(value)), nil
		}
		pointer, isLocal := strings.CutPrefix(ref, "#")
		if !isLocal {
			return nil, fmt.Errorf("it refers to %.200q, outside the file, and nothing is fetched; "+
				"bundle the description into one file", ref)
		}
		pointer, _ = url.PathUnescape(pointer) // What cannot be decoded leads nowhere.
		value = map[string]any(d.root)
		for name := range jsontext.Pointer(pointer).Tokens() {
			value = child(value, name)
		}
		if value == nil || pointer == "" {
			return nil, fmt.Errorf("it refers to %.200q, which the file lacks", ref)
		}
	}
	return nil, errors.New("its references go round in a circle")
}

// firstSentence returns the start of a description's text, on one line.
func firstSentence(text string) string {
	text, _, _ = strings.Cut(strings.TrimSpace(text), "\n")
	if first, _, more := strings.Cut(text, ". "); more {
		text = first + "."
	}
	return printable.Line(fmt.Sprintf("%.200s", strings.TrimSpace(text)))
}

// find returns the operation with an id, or with a method and a path. An id that looks like the latter is not used, so
// the file cannot answer "GET /user" with another request.
func (d *Description) find(name string) (*Operation, error) {
	method, path, _ := strings.Cut(name, " ")
	isRequest := strings.HasPrefix(path, "/")
	var found []*Operation
	var ids []string
	for _, o := range d.Operations {
		if isRequest && strings.EqualFold(method, o.Method) && path == o.Path || !isRequest && name != "" && o.ID == name {
			found = append(found, o)
		}
		if !isRequest && strings.Contains(strings.ToLower(o.ID), strings.ToLower(name)) && len(ids) < 5 {
			ids = append(ids, o.ID)
		}
	}
	if len(found) > 1 {
		return nil, fmt.Errorf("both %.200s and %.200s have the id %.80q; name one by its method and path",
			found[0].Request(), found[1].Request(), name)
	}
	if len(found) == 1 {
		return found[0], nil
	}
	if len(ids) > 0 {
		return nil, fmt.Errorf("the file has no operation %.80q; did you mean %.300s?", name, strings.Join(ids, " or "))
	}
	return nil, fmt.Errorf("the file has no operation %.80q; name the file alone to list them", name)
}
