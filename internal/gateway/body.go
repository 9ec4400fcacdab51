package gateway

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"mime"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const maxDepth = 64

type object = map[string]jsontext.Value

func isJSON(contentType string) bool {
	kind, params, err := mime.ParseMediaType(contentType)
	return err == nil && (kind == "application/json" || strings.HasSuffix(kind, "+json")) &&
		(params["charset"] == "" || strings.EqualFold(params["charset"], "utf-8"))
}

func (r *rule) matchBody(in request) ([]byte, error) {
	free, fixedType := r.frees("body"), r.Headers["Content-Type"]
	switch {
	case len(in.body) == 0 && r.Body == nil:
		return nil, nil
	case len(in.body) == 0:
		return r.matchValue("body", r.Body, nil)
	case r.Body == nil && !free:
		return nil, errors.New("the request must have no body")
	case free && fixedType != "" && !isJSON(fixedType):
		return in.body, nil
	case len(in.header["Content-Type"]) != 1 || !isJSON(in.header.Get("Content-Type")):
		return nil, errors.New("the body must be sent as Content-Type: application/json, in UTF-8")
	}
	body, err := readJSON(in.body)
	if err != nil {
		return nil, err
	}
	if !free {
		return r.matchValue("body", r.Body, body)
	}
	// Some frameworks merge the body's members with the query's parameters.
	var members object
	_ = json.Unmarshal(body, &members) // Only an object has members.
	for name := range members {
		if shadows(name, r.Query) {
			return nil, errors.New("the body must not have a member named like a parameter of the query, or _method")
		}
	}
	return encode(body)
}

// readJSON refuses what two parsers could read differently.
func readJSON(text []byte) (jsontext.Value, error) {
	dec := jsontext.NewDecoder(bytes.NewBuffer(text))
	for {
		_, err := dec.ReadToken()
		switch depth := dec.StackDepth(); {
		case depth > maxDepth:
			return nil, fmt.Errorf("the body must not be nested more than %d deep", maxDepth)
		case err != nil || depth == 0 && len(bytes.Trim(text[dec.InputOffset():], " \t\r\n")) > 0:
			return nil, errors.New("the body must be one JSON value in UTF-8, with no member given twice")
		case depth == 0:
			return text, nil
		}
	}
}

// matchValue returns want with the free members of got, which is nil if it was left out.
func (r *rule) matchValue(place string, want, got jsontext.Value) (jsontext.Value, error) {
	switch want.Kind() {
	case '{':
		return r.matchObject(place, want, got)
	case '[':
		return r.matchList(place, want, got)
	}
	if scalar(want) != scalar(got) {
		return nil, fmt.Errorf("%s must be %.200s", place, want)
	}
	return want, nil
}

func (r *rule) matchObject(place string, want, got jsontext.Value) (_ jsontext.Value, err error) {
	var bound, given object
	if json.Unmarshal(want, &bound) != nil || got != nil && (got.Kind() != '{' || json.Unmarshal(got, &given) != nil) {
		return nil, fmt.Errorf("%s must be an object", place)
	}
	names := slices.Sorted(maps.Keys(bound))
	for _, name := range names {
		if bound[name], err = r.matchValue(inside(place, name), bound[name], given[name]); err != nil {
			return nil, err
		}
		delete(given, name)
	}
	for name, value := range given {
		if !r.frees(inside(place, name)) {
			return nil, fmt.Errorf("%s may have only the members [%s]", place, r.names(place, names))
		}
		bound[name] = value
	}
	return encode(bound)
}

// inside names a member's place. A dot in its name must not pass for a step down.
func inside(place, name string) string {
	if strings.Contains(name, ".") {
		return place + ".." + strconv.Quote(name)
	}
	return place + "." + name
}

// matchList takes scalars in any order, as a list argument is a set.
func (r *rule) matchList(place string, want, got jsontext.Value) (_ jsontext.Value, err error) {
	var bound, given []jsontext.Value
	if json.Unmarshal(want, &bound) != nil || got.Kind() != '[' || json.Unmarshal(got, &given) != nil || len(given) != len(bound) {
		return nil, fmt.Errorf("%s must be %.200s", place, want)
	}
	if !slices.ContainsFunc(bound, func(v jsontext.Value) bool { return v.Kind() == '{' || v.Kind() == '[' }) {
		if !slices.Equal(sortedScalars(bound), sortedScalars(given)) {
			return nil, fmt.Errorf("%s must be %.200s", place, want)
		}
		return want, nil
	}
	for i := range bound {
		if bound[i], err = r.matchValue(place+"."+strconv.Itoa(i), bound[i], given[i]); err != nil {
			return nil, err
		}
	}
	return encode(bound)
}

// scalar is the same for two spellings of a string. Numbers are compared as written.
func scalar(v jsontext.Value) string {
	v = bytes.TrimSpace(v)
	if text, err := jsontext.AppendUnquote([]byte{'"'}, v); err == nil {
		return string(text)
	}
	return string(v)
}

func sortedScalars(items []jsontext.Value) []string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = scalar(item)
	}
	slices.Sort(texts)
	return texts
}
