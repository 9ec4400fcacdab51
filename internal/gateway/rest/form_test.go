package rest

import (
	"bytes"
	"fmt"
	"mime"
	"mime/multipart"
	"net/http"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

const upload = `method: POST, path: /, form: {text: "{text}"}, files: {doc: "{name}"}, free: [file.more, form.tag], repeat: [file.more]`

func part(disposition, content string) string {
	return "--b\r\nContent-Disposition: form-data; " + disposition + "\r\n\r\n" + content + "\r\n"
}

var (
	textPart = part(`name="text"`, "one\r\n\"two\"")
	goodForm = part(`name="doc"; filename="a.txt"`, "\x00\xff") + textPart
	badForms = map[string]string{
		textPart: "file.doc must be a.txt",
		part(`name="doc"; filename="b.txt"`, "") + textPart:                         "file.doc must be a.txt",
		part(`name="doc"; filename="../a.txt"`, "") + textPart:                      "file.doc must be a.txt",
		part(`name="doc"; filename="a.txt"; filename*=UTF-8''b.txt`, "") + textPart: "file.doc must be a.txt",
		goodForm + textPart:                                                                   "form.text must be given once",
		goodForm + part(`name="_method"`, "DELETE"):                                           "form._method is not allowed",
		goodForm + part(`name="tag"; filename="x"`, ""):                                       "file.tag is not allowed",
		goodForm + part(`name="more"; filename="../x"`, ""):                                   "one file's name",
		goodForm + part(`name="more"; filename="x; name=text"`, ""):                           "one file's name",
		goodForm + part(`name="more"; filename="=?utf-8?b?Li4veA==?="`, ""):                   "one file's name",
		goodForm + part(`name="tag"; name="text"`, ""):                                        "well-formed",
		goodForm + part("name=\"tag\"\r\nContent-Transfer-Encoding: base64", ""):              "well-formed",
		goodForm + part("name=\"tag\"\r\nContent-Disposition: form-data; name=\"text\"", "x"): "well-formed",
		goodForm + strings.Repeat(part(`name="tag"`, ""), 1000):                               "at most 1000 parts",
	}
)

func multipartOf(body string) request {
	return request{"POST", "/", "", http.Header{"Content-Type": {"multipart/form-data; boundary=b"}}, []byte(body)}
}

func readForm(t *testing.T, out request) *multipart.Form {
	t.Helper()
	_, params, err := mime.ParseMediaType(out.header.Get("Content-Type"))
	expect.OK(t, err)
	f, err := multipart.NewReader(bytes.NewReader(out.body), params["boundary"]).ReadForm(1 << 30)
	expect.OK(t, err)
	return f
}

func TestAMultipartFormIsWrittenAnew(t *testing.T) {
	s := scopeOf(t, upload)
	nested := part("name=\"more\"; filename=\"é.png\"\r\nContent-Type: multipart/mixed; boundary=c\r\nX-Hidden: 1", "x")
	m, err := s.match(multipartOf("hidden\r\n"+goodForm+nested+nested+"--b--\r\nhidden"), nil)
	expect.OK(t, err)
	f := readForm(t, m.out)
	if fmt.Sprint(f.Value) != "map[text:[one\n\"two\"]]" || f.File["doc"][0].Size != 2 || len(f.File["more"]) != 2 || f.File["more"][1].Filename != "é.png" ||
		bytes.Contains(m.out.body, []byte("idden")) || bytes.Contains(m.out.body, []byte("mixed")) {
		t.Errorf("the upstream got %s", m.out.body)
	}
	for body, want := range badForms {
		_, err := s.match(multipartOf(body+"--b--"), nil)
		expect.Error(t, err, want)
	}
	_, err = s.match(multipartOf(goodForm), nil)
	expect.Error(t, err, "well-formed")
	_, err = compiled(t, `method: POST, path: /, files: {doc: "{name}"}`).Render(binding.Args{"name": `a"; name="b`})
	expect.Error(t, err, "one file's name")
}

func TestAURLEncodedForm(t *testing.T) {
	outcomes(t, `method: POST, path: /, form: {name: "{name}"}, free: [form.note], ignore_empty: [form.to]`, map[string]string{
		"POST / note=a+b&name=a.txt&to=": "POST / name=a.txt&note=a%20b", "POST / name=b.txt": "!form.name must be", "POST /": "!form.name must be",
		"POST / name=a.txt&to=eve": "!form.to must be empty", "POST / name=a.txt;to=eve": "!semicolon", `POST / {"name":"a.txt"}`: "!Content-Type",
	})
}

func FuzzForm(f *testing.F) {
	f.Add(goodForm + "--b--")
	for body := range badForms {
		f.Add(body + "--b--")
	}
	s := scopeOf(f, upload)
	f.Fuzz(func(t *testing.T, body string) {
		m, err := s.match(multipartOf(body), nil)
		if err != nil {
			return
		}
		form := readForm(t, m.out)
		delete(form.Value, "tag")
		delete(form.File, "more")
		if fmt.Sprint(form.Value) != "map[text:[one\n\"two\"]]" || len(form.File) != 1 || len(form.File["doc"]) != 1 || form.File["doc"][0].Filename != "a.txt" {
			t.Errorf("%q went as %q", body, m.out.body)
		}
	})
}
