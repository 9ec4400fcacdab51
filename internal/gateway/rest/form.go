package rest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/lazy"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

const (
	multipartType  = "multipart/form-data"
	urlEncodedType = "application/x-www-form-urlencoded"
	maxFormParts   = 1000
)

var (
	fieldName = lazy.Regexp(`^[\w.\[\]-]{1,100}$`)
	// headerParameter matches what lenient servers read as a further parameter of a header, or decode as RFC 2047.
	headerParameter = lazy.Regexp(`;.*=|=\?`)
	errFieldName    = errors.New("a field's name must be letters, digits, '_', '-', '.' and brackets")
	errFileName     = errors.New(`must be one file's name, with no slash, backslash, quote, control character, percent escape, "=?", or "=" after ";"`)
	errNotForm      = errors.New("the body must be a well-formed form, each of whose parts has one name and no transfer encoding")
)

func isFieldName(name string) bool { return fieldName().MatchString(name) }

// isFileName reports whether every server reads name as it is, and not as a path or as more of its header.
func isFileName(name string) bool {
	plain := norm.NFKC.String(name)
	return utf8.ValidString(name) && len(name) <= 255 && strings.Trim(plain, ". ") != "" && !strings.ContainsAny(plain, `/\"`) &&
		!strings.ContainsFunc(plain, unicode.IsControl) && !percentEscape().MatchString(plain) && !headerParameter().MatchString(plain)
}

func (g *Request) compileForm() (err error) {
	for key, fields := range map[string]map[string]string{"form": g.Form, "files": g.Files} {
		for name := range fields {
			if !isFieldName(name) {
				return setting.Errorf(key+"."+name, "%v", errFieldName)
			}
		}
	}
	if g.form, err = g.compileFields("form", g.Form); err != nil {
		return err
	}
	g.files, err = g.compileFields("files", g.Files)
	return err
}

func (g *Request) renderFiles(args binding.Args) (map[string][]string, error) {
	files, err := renderFields(g.files, args)
	for field, names := range files {
		if slices.ContainsFunc(names, func(name string) bool { return !isFileName(name) }) {
			return nil, fmt.Errorf("with these arguments the name of file.%s %w", field, errFileName)
		}
	}
	return files, err
}

func (r *rule) takesForm() bool {
	return len(r.Form)+len(r.Files) > 0 || slices.ContainsFunc(slices.Concat(r.Free, r.IgnoreEmpty), func(part string) bool {
		return strings.HasPrefix(part, "form.") || strings.HasPrefix(part, "file.")
	})
}

// form is a decoded form. fileNames and files have the same keys, and lists of the same length.
type form struct {
	fields, fileNames url.Values
	files             map[string][]file
}

type file struct {
	mediaType string
	content   []byte
}

// formOf decodes a request's body.
func formOf(in request) (f form, mediaType string, err error) {
	f = form{url.Values{}, url.Values{}, map[string][]file{}}
	mediaType, params, err := mime.ParseMediaType(strings.Join(in.header["Content-Type"], ","))
	switch {
	case len(in.body) == 0:
		err = nil
	case err != nil || mediaType != multipartType && mediaType != urlEncodedType:
		err = fmt.Errorf("the body must be sent as Content-Type: %s or %s", multipartType, urlEncodedType)
	case mediaType == multipartType:
		err = f.readParts(multipart.NewReader(bytes.NewReader(in.body), params["boundary"]))
	case bytes.Count(in.body, []byte("&")) >= maxFormParts:
		err = fmt.Errorf("the form must have at most %d parts", maxFormParts)
	default:
		if f.fields, err = url.ParseQuery(string(in.body)); err != nil {
			err = errors.New("the form must not hold a semicolon or a broken escape")
		}
	}
	return f, mediaType, err
}

// matchForm is matchBody for a form. That goes upstream in the kind of encoding that it came in, but written anew, so
// the upstream sees no part that the gateway did not. It sets the Content-Type in out.
func (r *rule) matchForm(in request, out http.Header) ([]byte, error) {
	f, mediaType, err := formOf(in)
	if err != nil {
		return nil, err
	}
	if err := r.matchFields("form", r.Form, f.fields); err != nil {
		return nil, err
	}
	if err := r.matchFields("file", r.Files, f.fileNames); err != nil {
		return nil, err
	}
	for field, names := range f.fileNames {
		if slices.ContainsFunc(names, func(name string) bool { return !isFileName(name) }) {
			return nil, fmt.Errorf("the name of file.%s %w", field, errFileName)
		}
	}
	if mediaType != multipartType {
		out.Set("Content-Type", urlEncodedType)
		return []byte(encodeQuery(f.fields)), nil
	}
	body := bytes.NewBuffer(make([]byte, 0, len(in.body)+bytes.MinRead))
	writer := multipart.NewWriter(body)
	out.Set("Content-Type", writer.FormDataContentType())
	err = f.writeParts(writer)
	return body.Bytes(), err
}

func (f *form) readParts(reader *multipart.Reader) error {
	for range maxFormParts + 1 {
		part, err := reader.NextRawPart()
		if err == io.EOF { //nolint:errorlint // A wrapped EOF is a form that was cut short.
			return nil
		} else if err != nil {
			return errNotForm
		}
		// Part.FileName would hide a name that is a path.
		disposition, params, err := mime.ParseMediaType(strings.Join(part.Header["Content-Disposition"], ","))
		encoding := strings.ToLower(strings.Join(part.Header["Content-Transfer-Encoding"], ","))
		if err != nil || disposition != "form-data" || !slices.Contains([]string{"", "binary", "8bit", "7bit"}, encoding) {
			return errNotForm
		}
		content, err := io.ReadAll(part)
		if err != nil {
			return errNotForm
		}
		name := params["name"]
		if fileName, isFile := params["filename"]; isFile {
			f.fileNames.Add(name, fileName)
			f.files[name] = append(f.files[name], file{fileType(part.Header.Get("Content-Type")), content})
		} else {
			f.fields.Add(name, string(content))
		}
	}
	return fmt.Errorf("the form must have at most %d parts", maxFormParts)
}

// fileType returns a file's media type without parameters. It is never one that a server could open for more fields.
func fileType(written string) string {
	mediaType, _, err := mime.ParseMediaType(written)
	if err != nil || strings.HasPrefix(mediaType, "multipart/") || mediaType == urlEncodedType {
		return "application/octet-stream"
	}
	return mediaType
}

// writeParts writes the fields first, as servers that stream an upload need.
func (f *form) writeParts(writer *multipart.Writer) error {
	for _, name := range slices.Sorted(maps.Keys(f.fields)) {
		for _, value := range f.fields[name] {
			if err := writer.WriteField(name, value); err != nil {
				return err
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(f.files)) {
		for i, file := range f.files[name] {
			part, err := writer.CreatePart(textproto.MIMEHeader{
				"Content-Disposition": {multipart.FileContentDisposition(name, f.fileNames[name][i])}, "Content-Type": {file.mediaType},
			})
			if err == nil {
				_, err = part.Write(file.content)
			}
			if err != nil {
				return err
			}
		}
	}
	return writer.Close()
}
