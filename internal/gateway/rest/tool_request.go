package rest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"mime/multipart"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/net/http/httpguts"

	"github.com/jitissuer/jit-issuer/binding"
)

// Draft is the request that an agent would send for a call of a tool. It is then matched against the grant like any
// other, so this code decides nothing.
type Draft struct {
	// Path and Query are percent-encoded.
	Method, Path, Query string
	Header              http.Header
	Body                []byte

	tool   *Tool
	choice choice
	rule   rule
	// mail holds the parts of a message, by their names in mailParts.
	mail map[string]string
}

// Draft writes the request for a call's arguments and free parts. The error is for the model.
func (t *Tool) Draft(args binding.Args, input map[string]jsontext.Value) (*Draft, error) {
	d := &Draft{tool: t, choice: t.choices[0], Header: http.Header{"User-Agent": {"jit-issuer"}}, mail: map[string]string{}}
	var err error
	if len(t.choices) > 1 {
		label, _ := textOf(input[choiceMember])
		at := slices.Index(labelsOf(t.choices), label)
		if at < 0 {
			return nil, fmt.Errorf("%s must be one of %q", choiceMember, labelsOf(t.choices))
		}
		d.choice = t.choices[at]
	}
	if d.rule, err = d.choice.render(args); err != nil {
		return nil, err
	}
	if len(d.rule.Paths) > 1 {
		return nil, errors.New("a call sends one request, so a list argument that goes into the path must have one value")
	}
	d.Method, d.Path, d.Body = d.rule.Method, encodePath(d.rule.Paths[0]), d.rule.Body
	query, f := url.Values(maps.Clone(d.rule.Query)), form{maps.Clone(d.rule.Form), url.Values{}, map[string][]file{}}
	byName := func(a, b freePart) int { return cmp.Compare(t.members[a], t.members[b]) }
	for _, part := range slices.SortedFunc(maps.Keys(t.members), byName) {
		name := t.members[part]
		// Some models send null for every parameter that they leave out. Only in a JSON body is null a real value.
		value := input[name]
		if value == nil || value.Kind() == 'n' && (part.Kind != "body" || !slices.Contains(d.choice.parts, part)) {
			continue
		}
		if !slices.Contains(d.choice.parts, part) {
			return nil, fmt.Errorf("%s is not a part of %s", name, d.choice.label)
		}
		if err := d.place(part, value, query, &f); err != nil {
			return nil, fmt.Errorf("%s %w", name, err)
		}
	}
	d.Query = encodeQuery(query)
	if d.rule.Mail != nil {
		if err := d.placeMail(); err != nil {
			return nil, err
		}
	}
	return d, d.finishBody(&f)
}

// place puts the value of one free part into the request.
func (d *Draft) place(part freePart, value jsontext.Value, query url.Values, f *form) (err error) {
	if part.Kind == "body" && part.Name != "" {
		d.Body, err = withValueAt(d.Body, strings.Split(part.Name, "."), value)
		return err
	}
	if part.Kind == "body" && d.rule.sendsJSON() {
		d.Body = value
		return nil
	}
	values := []jsontext.Value{value}
	if part.Repeats && value.Kind() == '[' {
		values = firstItems(value, maxRepeats+1)
	}
	for n, value := range values {
		if part.Kind == "file" {
			if err := d.addFile(f, part.Name, n, value); err != nil {
				return err
			}
			continue
		}
		text, ok := textOf(value)
		switch {
		case !ok:
			return errors.New("must be a string")
		case part.Kind == "header" && !httpguts.ValidHeaderFieldValue(text):
			return errors.New("must be one line")
		case part.Kind == "header":
			d.Header.Set(part.Name, text)
		case part.Kind == "query":
			query.Add(part.Name, text)
		case part.Kind == "mail":
			d.mail[part.Name] = text
		case part.Kind == "form":
			f.fields.Add(part.Name, text)
		case part.Kind == "body":
			d.Body = []byte(text)
		case text != "":
			d.Path = strings.TrimSuffix(d.Path, "/") + "/" + encodePath(strings.TrimPrefix(text, "/"))
		}
	}
	return nil
}

// textOf returns a string, a number or a boolean as text.
func textOf(value jsontext.Value) (text string, ok bool) {
	if kind := value.Kind(); kind == '0' || kind == 't' || kind == 'f' {
		return string(value), true
	}
	return text, value.Kind() == '"' && json.Unmarshal(value, &text) == nil
}

// withValueAt returns a rendered body with a member set. The grant has made the objects that lead to it.
func withValueAt(body jsontext.Value, names []string, value jsontext.Value) (_ []byte, err error) {
	if len(names) == 0 {
		return value, nil
	}
	var items []jsontext.Value
	if at, notIndex := strconv.Atoi(names[0]); notIndex == nil && json.Unmarshal(body, &items) == nil && at >= 0 && at < len(items) {
		if items[at], err = withValueAt(items[at], names[1:], value); err != nil {
			return nil, err
		}
		return encode(items)
	}
	fields := object{}
	if err := json.Unmarshal(body, &fields); err != nil || fields == nil {
		return nil, errors.New("has no place in the body")
	}
	if fields[names[0]], err = withValueAt(fields[names[0]], names[1:], value); err != nil {
		return nil, err
	}
	return encode(fields)
}

// addFile adds the nth file of a field.
func (d *Draft) addFile(f *form, field string, n int, value jsontext.Value) error {
	var given struct {
		Name   string `json:"name"`
		Type   string `json:"type"`
		Text   string `json:"text"`
		Base64 []byte `json:"base64"`
	}
	if json.Unmarshal(value, &given, json.RejectUnknownMembers(true)) != nil || given.Text != "" && len(given.Base64) > 0 {
		return errors.New("must be an object with name, type, and either text or base64")
	}
	if fixed := d.rule.Files[field]; given.Name == "" && n < len(fixed) {
		given.Name = fixed[n]
	}
	if !isFileName(given.Name) {
		return fmt.Errorf("needs a name, which %w", errFileName)
	}
	f.fileNames.Add(field, given.Name)
	f.files[field] = append(f.files[field], file{fileType(given.Type), append(given.Base64, given.Text...)})
	return nil
}

func (d *Draft) finishBody(f *form) error {
	switch {
	case len(f.files) > 0:
		var body bytes.Buffer
		writer := multipart.NewWriter(&body)
		d.Header.Set("Content-Type", writer.FormDataContentType())
		err := f.writeParts(writer)
		d.Body = body.Bytes()
		return err
	case d.rule.takesForm():
		d.Header.Set("Content-Type", urlEncodedType)
		d.Body = []byte(encodeQuery(f.fields))
	case len(d.Body) > 0:
		d.Header.Set("Content-Type", cmp.Or(d.rule.Headers["Content-Type"], "application/json"))
	}
	return nil
}
