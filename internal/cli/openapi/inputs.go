package openapi

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
)

const (
	// maxSchemas bounds the schemas that are merged for one value, and maxKeywords the types, values and members that
	// they list in all. References let a short file repeat them.
	maxSchemas  = 200
	maxKeywords = 10_000
)

// input is a parameter of an operation, or a member or field of its body.
type input struct {
	// kind is as in a grant: path, query, header, body, form or file.
	kind, name, description string
	required                bool
	// repeats says that a list is sent by giving the name several times, and multiSegment that a part of the path may
	// hold slashes.
	repeats, multiSegment bool
	schema                schema
}

// schema is what matters of a JSON Schema, with its alternatives and references merged.
type schema struct {
	// types is empty if the value may be anything.
	types       []string
	isFile      bool
	description string
	enum        []any
	items       any
	properties  object
	required    []any
}

// is reports whether the value has that type, and no other but null.
func (s schema) is(kind string) bool { return len(s.types) == 1 && s.types[0] == kind }

func (d *Description) schemaOf(value any) (s schema, err error) {
	type branch struct {
		value any
		// always is false inside one of several alternatives, whose demands hold only for that one.
		always bool
	}
	s.properties = object{}
	pending, keywords := []branch{{value, true}}, 0
	for i := 0; i < len(pending); i++ {
		o, err := d.resolve(pending[i].value)
		if err != nil {
			return s, err
		}
		for _, key := range []string{"allOf", "oneOf", "anyOf"} {
			for _, item := range o.list(key) {
				pending = append(pending, branch{item, pending[i].always && (key == "allOf" || len(o.list(key)) == 1)})
			}
		}
		if len(pending) > maxSchemas {
			return s, errors.New("its schemas are too many, or contain themselves; write its action by hand")
		}
		keywords += len(o.list("type")) + len(o.list("enum")) + len(o.list("required")) + len(o.object("properties"))
		if keywords > maxKeywords {
			return s, errors.New("a schema of it has too many types, values or members; write its action by hand")
		}
		for _, kind := range append(slices.Clone(o.list("type")), o["type"]) {
			if name, _ := kind.(string); name != "" && name != "null" && !slices.Contains(s.types, name) {
				s.types = append(s.types, name)
			}
		}
		s.isFile = s.isFile || o.text("type") == "file" || o.text("format") == "binary" || o["contentMediaType"] != nil
		s.description = cmp.Or(s.description, o.text("description"))
		if o["items"] != nil {
			s.items = o["items"]
		}
		maps.Copy(s.properties, o.object("properties"))
		if pending[i].always {
			s.enum, s.required = append(s.enum, o.list("enum")...), append(s.required, o.list("required")...)
		}
	}
	return s, nil
}

// inputsOf returns an operation's inputs. If its body cannot be taken apart, opaque is that body's media type.
func (d *Description) inputsOf(o *Operation) (inputs []input, opaque string, err error) {
	var body any
	mediaType := ""
	for _, value := range slices.Concat(o.pathItem.list("parameters"), o.spec.list("parameters")) {
		p, err := d.resolve(value)
		if err != nil {
			return nil, "", err
		}
		if p.text("in") == "body" {
			body, mediaType = p["schema"], d.swaggerMediaType(o)
			continue
		}
		in, err := d.parameter(p)
		if err != nil {
			return nil, "", err
		}
		// The operation's own replaces its path's.
		inputs = slices.DeleteFunc(inputs, func(old input) bool { return old.kind == in.kind && old.name == in.name })
		inputs = append(inputs, in)
		if len(inputs) > maxInputs {
			return nil, "", errTooManyInputs
		}
	}
	request, err := d.resolve(o.spec["requestBody"])
	if err != nil {
		return nil, "", err
	}
	if content := request.object("content"); len(content) > 0 {
		mediaType = preferredType(content.names())
		body = content.object(mediaType)["schema"]
	}
	if mediaType == "" || o.isRead() {
		return inputs, "", nil
	}
	members, opaque, err := d.membersOf(body, mediaType)
	return append(inputs, members...), opaque, err
}

const maxInputs = 500

var errTooManyInputs = errors.New("it has too many parameters or members; write its action by hand")

func (o *Operation) isRead() bool { return o.Method == "GET" || o.Method == "HEAD" }

func (d *Description) parameter(p object) (in input, err error) {
	in = input{
		kind: p.text("in"), name: p.text("name"), description: p.text("description"), required: p.isTrue("required"),
		multiSegment: p.isTrue("x-multi-segment"),
	}
	described := p["schema"]
	if d.isSwagger() {
		described = map[string]any(p)
	}
	in.schema, err = d.schemaOf(described)
	if d.isSwagger() {
		in.repeats = p.text("collectionFormat") == "multi"
	} else {
		in.repeats = slices.Contains(in.schema.types, "array") && p["explode"] != false
	}
	if in.kind == "formData" {
		in.kind = "form"
		if in.schema.isFile {
			in.kind = "file"
		}
	}
	return in, err
}

func (d *Description) swaggerMediaType(o *Operation) string {
	consumes := o.spec.list("consumes")
	if consumes == nil {
		consumes = d.root.list("consumes")
	}
	var types []string
	for _, value := range consumes {
		if text, ok := value.(string); ok {
			types = append(types, text)
		}
	}
	if types == nil {
		return "application/json"
	}
	return preferredType(types)
}

// bodyKind returns the kind of a body's inputs, or "" if the gateway cannot take such a body apart.
func bodyKind(mediaType string) string {
	mediaType, _, _ = strings.Cut(strings.ToLower(mediaType), ";")
	switch {
	case mediaType == "application/json" || strings.HasSuffix(mediaType, "+json") || mediaType == "*/*":
		return "body"
	case mediaType == "multipart/form-data" || mediaType == "application/x-www-form-urlencoded":
		return "form"
	}
	return ""
}

func preferredType(types []string) string {
	for _, kind := range []string{"body", "form"} {
		if i := slices.IndexFunc(types, func(t string) bool { return bodyKind(t) == kind }); i >= 0 {
			return types[i]
		}
	}
	return types[0]
}

func (d *Description) membersOf(body any, mediaType string) (inputs []input, opaque string, err error) {
	kind := bodyKind(mediaType)
	s, err := d.schemaOf(body)
	switch {
	case err != nil:
		return nil, "", err
	case len(s.properties) > maxInputs:
		return nil, "", errTooManyInputs
	case kind == "" || kind == "body" && len(s.properties) == 0:
		return nil, mediaType, nil
	}
	for _, name := range s.properties.names() {
		in := input{kind: kind, name: name, required: slices.Contains(s.required, any(name))}
		if in.schema, err = d.schemaOf(s.properties[name]); err != nil {
			return nil, "", err
		}
		if kind == "form" {
			item, _ := d.schemaOf(in.schema.items) // A list of what cannot be read is no list of files.
			in.repeats = in.schema.is("array")
			if in.schema.isFile || item.isFile {
				in.kind = "file"
			}
		}
		in.description = in.schema.description
		inputs = append(inputs, in)
	}
	return inputs, "", nil
}
