package setting

import (
	"encoding/pem"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func holding(t *testing.T, text string) File {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return File(path)
}

func TestSecret(t *testing.T) {
	for _, text := range []string{"a\nb", "a\nb\n", "\ufeffa\r\nb\r\n", " a\nb \n\n"} {
		if got, err := holding(t, text).Secret(); err != nil || got.Reveal() != "a\nb" {
			t.Errorf("%q: %v", text, err)
		}
	}
	for text, want := range map[string]string{"\ufeff\r\n": "is empty", "\xff\xfea\x00": "UTF-16", strings.Repeat("a", MaxFileBytes+1): "larger than"} {
		if _, err := holding(t, text).Secret(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestCertPool(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	server.Close()
	text := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	if pool, err := holding(t, "\ufeff"+strings.ReplaceAll(text, "\n", "\r\n")).CertPool(); pool == nil || err != nil {
		t.Error(err)
	}
	if _, err := holding(t, "not PEM").CertPool(); err == nil {
		t.Error("an empty pool was accepted")
	}
	if pool, err := File("").CertPool(); pool != nil || err != nil {
		t.Error(pool, err)
	}
}

func TestCheckURL(t *testing.T) {
	// Whether it passes without, and with, leave to use plain HTTP.
	for value, want := range map[string][2]bool{
		"https://a.example":          {true, true},
		"http://LOCALHOST:1":         {true, true},
		"http://[::1]:1":             {true, true},
		"http://127.0.0.1.a.example": {false, true},
		"http://localhost.a.example": {false, true},
		"https://planted@a.example":  {false, false},
		"ftp://a.example":            {false, false},
		"a.example:8200":             {false, false},
		"":                           {false, false},
	} {
		for i, plainHTTP := range []bool{false, true} {
			if err := CheckURL("url", value, plainHTTP); (err == nil) != want[i] || err != nil && strings.Contains(err.Error(), "planted") {
				t.Errorf("%s, %v: %v", value, plainHTTP, err)
			}
		}
	}
}

func TestSuggest(t *testing.T) {
	for word, want := range map[string]string{
		"maxTTL": "did you mean max_ttl?", "tll": "did you mean ttl?", "naem": "did you mean name?", "timeout": "choose from max_ttl, name, ttl",
	} {
		if got := Suggest(word, []string{"ttl", "max_ttl", "name"}); got != want {
			t.Errorf("%s: %s", word, got)
		}
	}
}
