package jwks

import (
	"encoding/base64"
	"testing"
)

func TestIssuedTo(t *testing.T) {
	encode := base64.RawURLEncoding.EncodeToString
	for claims, want := range map[string]bool{
		`{"aud":"cli"}`:                             true,
		`{"aud":["cli"]}`:                           true,
		`{"aud":["cli","project"],"azp":"cli"}`:     true,
		`{"aud":"api","client_id":"cli"}`:           true,
		`{"aud":"api","cid":"cli"}`:                 true,
		`{"aud":"api","appid":"cli"}`:               true,
		`{}`:                                        false,
		`{"aud":"api"}`:                             false,
		`{"aud":["cli","web"]}`:                     false,
		`{"aud":"cli","azp":"web"}`:                 false,
		`{"aud":"cli","azp":"cli","client_id":"w"}`: false,
		`{"aud":"cli","azp":["web"]}`:               false,
		`{"aud":"api","AZP":"cli"}`:                 false,
		`{"aud":"api","azp":"web","azp":"cli"}`:     false,
	} {
		token := "\ufeff" + encode([]byte(`{"alg":"ES256"}`)) + "." + encode([]byte(claims)) + ".AAAA\r\n"
		if got := Peek(token).IssuedTo("cli"); got != want {
			t.Errorf("%s: got %v", claims, got)
		}
	}
}
