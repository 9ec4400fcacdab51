package mcpclient

import (
	"bytes"
	"encoding/base64"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
)

const digits = "1234567890"

func maskDigits(text []byte) {
	copy(text, bytes.ReplaceAll(text, []byte(digits), []byte("**********")))
}

func TestRedact(t *testing.T) {
	encode := base64.StdEncoding.EncodeToString
	for from, want := range map[string]string{
		`{"result":{"a":"\u0031234567890","1234567890":[1234567890,1.50]}}`:  `{"result":{"a":"**********","**********":["**********",1.50]}}`,
		`{"blob":"` + encode([]byte("x"+digits)) + `"}`:                      `{"blob":"` + encode([]byte("x**********")) + `"}`,
		`{"url":"data:a/b;base64,` + encode([]byte("xy"+digits)) + `"}`:      `{"url":"data:a/b;base64,` + encode([]byte("xy**********")) + `"}`,
		`{"result":{"requestState":"1234567890","ttlMs":5,"a":{"ttlMs":5}}}`: `{"result":{"requestState":"1234567890","ttlMs":0,"a":{"ttlMs":5}}}`,
		`{"params":{"requestState":"1234567890"}}`:                           `{"params":{"requestState":"**********"}}`,
		`{"result":{"a":{"nextCursor":"1234567890"}}}`:                       `{"result":{"a":{"nextCursor":"**********"}}}`,
	} {
		if got, err := redact([]byte(from), maskDigits); err != nil || string(got) != want {
			t.Errorf("%s: got %s, %v", from, got, err)
		}
	}
}

func FuzzRedact(f *testing.F) {
	f.Add(`{"result":{"a":["1234567890",{"b":-1234567890.5}],"ttlMs":1}}`)
	f.Fuzz(func(t *testing.T, message string) {
		got, err := redact([]byte(message), maskDigits)
		goesBack := bytes.Contains(got, []byte("requestState")) || bytes.Contains(got, []byte("nextCursor"))
		// An escape such as \u0001 may end in the secret's first digit.
		leaks := bytes.Contains(got, []byte(digits)) && !goesBack && !strings.Contains(message, `\u`)
		if err == nil && (!jsontext.Value(got).IsValid(jsontext.AllowDuplicateNames(true)) || leaks || bytes.ContainsAny(got, "\r\n")) {
			t.Errorf("got %s", got)
		}
	})
}
