package rest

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

type object = map[string]jsontext.Value

func isJSON(contentType string) bool {
	kind, params, err := mime.ParseMediaType(contentType)
	return err == nil && (kind == "application/json" || strings.HasSuffix(kind, "+json")) &&
		(params["charset"] == "" || strings.EqualFold(params["charset"], "utf-8"))
}

// matchBody checks the request's body against the rule, and returns the body to send upstream.
func (r *rule) matchBody(in request) ([]byte, error) {
	free, fixedType := r.isFree("body"), r.Headers["Content-Type"]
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
	if err := checkSyntax(in.body); err != nil {
		return nil, err
	}
	out, err := r.matchJSON(bytes.TrimSpace(in.body))
	if err != nil {
		return nil, err
	}
	// This is the slowest check, so it comes last.
	if repeatsMember(in.body) {
		return nil, errNotJSON
	}
	return out, nil
}

func (r *rule) matchJSON(body jsontext.Value) ([]byte, error) {
	if !r.isFree("body") {
		return r.matchValue("body", r.Body, body)
	}
	// Some frameworks merge the body's members with the query's parameters.
	for name := range members(body) {
		if mayAlias(name, r.Query) {
			return nil, fmt.Errorf("the body must not have the member %+.40q, which is named like a parameter of the query, or _method", name)
		}
	}
	return encodeBody(body)
}

// encodeBody is encode without its search for repeated members, which takes many times the body's size.
func encodeBody(value any) ([]byte, error) {
	return json.Marshal(value, json.Deterministic(true), jsontext.AllowDuplicateNames(true))
}

// matchValue compares got, from the request, with want, from the grant. It returns want plus those members of got
// that the grant leaves free. got is nil if the request left the value out. location is the value's dotted name,
// such as body.a.b.
func (r *rule) matchValue(location string, want, got jsontext.Value) (jsontext.Value, error) {
	switch want.Kind() {
	case '{':
		return r.matchObject(location, want, got)
	case '[':
		return r.matchList(location, want, got)
	}
	if r.Mail != nil && location == r.Mail.At {
		return r.Mail.match(got)
	}
	if r.GraphQL && location == "body.query" {
		return want, matchGraphQL(want, got)
	}
	if scalar(want) != scalar(got) && scalar(want) != r.scalarAsGranted(got) {
		return nil, fmt.Errorf("%s must be %.200s", location, want)
	}
	return want, nil
}

func (r *rule) matchObject(location string, want, got jsontext.Value) (_ jsontext.Value, err error) {
	var fixed object
	if json.Unmarshal(want, &fixed) != nil || got != nil && got.Kind() != '{' {
		return nil, fmt.Errorf("%s must be an object", location)
	}
	names := slices.Sorted(maps.Keys(fixed))
	// Only members that the grant names are kept, so the grant bounds this map, and the request does not.
	given := object{}
	for name, value := range members(got) {
		switch part := memberLocation(location, name); {
		case slices.Contains(r.IgnoreEmpty, part) && isEmpty(value):
		case fixed[name] == nil && !r.isFree(part):
			return nil, r.unlisted(location, name, names)
		default:
			given[name] = value
		}
	}
	for _, name := range names {
		if given[name], err = r.matchValue(memberLocation(location, name), fixed[name], given[name]); err != nil {
			return nil, err
		}
	}
	return encodeBody(given)
}

// memberLocation returns the dotted name of an object's member. A name that itself holds a dot is quoted, so that
// the member "a.b" is not taken for member b of a.
func memberLocation(location, name string) string {
	if strings.Contains(name, ".") {
		return location + ".." + strconv.Quote(name)
	}
	return location + "." + name
}

// matchList accepts a list of scalars in any order, because a list argument is a set. Other lists must match item by
// item.
func (r *rule) matchList(location string, want, got jsontext.Value) (_ jsontext.Value, err error) {
	var fixed []jsontext.Value
	err = json.Unmarshal(want, &fixed)
	given := firstItems(got, len(fixed)+1)
	if err != nil || got.Kind() != '[' || len(given) != len(fixed) {
		return nil, fmt.Errorf("%s must be %.200s", location, want)
	}
	if !slices.ContainsFunc(fixed, func(v jsontext.Value) bool { return v.Kind() == '{' || v.Kind() == '[' }) {
		wanted := sortedTexts(fixed, scalar)
		if !slices.Equal(wanted, sortedTexts(given, scalar)) && !slices.Equal(wanted, sortedTexts(given, r.scalarAsGranted)) {
			return nil, fmt.Errorf("%s must be %.200s", location, want)
		}
		return want, nil
	}
	for i := range fixed {
		if fixed[i], err = r.matchValue(location+"."+strconv.Itoa(i), fixed[i], given[i]); err != nil {
			return nil, err
		}
	}
	return encodeBody(fixed)
}

// scalar returns a form of v for comparing. Strings that differ only in their escapes give the same result. Numbers
// are compared as written.
func scalar(v jsontext.Value) string {
	v = bytes.TrimSpace(v)
	if text, err := jsontext.AppendUnquote([]byte{'"'}, v); err == nil {
		return string(text)
	}
	return string(v)
}

// scalarAsGranted is scalar, except that a string which is one of AnyCase in another letter case takes the grant's case.
func (r *rule) scalarAsGranted(v jsontext.Value) string {
	text := scalar(v)
	for _, granted := range r.AnyCase {
		if strings.EqualFold(text, `"`+granted) {
			return `"` + granted
		}
	}
	return text
}

// isEmpty reports whether v is what an SDK writes for a member that its caller has not set.
func isEmpty(v jsontext.Value) bool {
	if kind := v.Kind(); kind == '{' || kind == '[' {
		return len(bytes.TrimSpace(v[1:])) == 1
	}
	return slices.Contains([]string{"null", `""`, "0", "false"}, string(v))
}

func sortedTexts(items []jsontext.Value, text func(jsontext.Value) string) []string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = text(item)
	}
	slices.Sort(texts)
	return texts
}
