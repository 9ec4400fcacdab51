package console

import (
	"crypto/subtle"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/tokens"
)

// The names of the cookies. A value is sealed with its cookie's name as the purpose, so it is useless in any other.
// Each side of the console has its own set. See onSide.
const (
	signInCookie = "issuer-sign-in"
	flowCookie   = "issuer-flow"
	returnCookie = "issuer-return"
	draftCookie  = "issuer-draft"
)

// onSide returns the name that a cookie or a seal's purpose has on one side of the console.
func onSide(own bool, name string) string {
	if own {
		return "own-" + name
	}
	return name
}

// envelope is what is sealed: a value, and when it expires.
type envelope struct {
	Until time.Time
	Value any
}

// seal encrypts value for a cookie, a URL or the store. Only a holder of the keys can read or forge the result, and
// unseal accepts it only for the same purpose, and only before until.
func seal(keys *tokens.Keyring, purpose string, value any, until time.Time) string {
	plain, _ := json.Marshal(envelope{until, value}) // Every value is strings, numbers and times.
	sealed, _ := keys.Seal(plain, "console "+purpose)
	return base64.RawURLEncoding.EncodeToString(sealed)
}

func (c *console) unseal(v *visit, purpose, text string, value any) bool {
	sealed, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil {
		return false
	}
	plain, err := c.Keys.Unseal(sealed, "console "+purpose)
	opened := envelope{Value: value}
	return err == nil && json.Unmarshal(plain, &opened) == nil && v.now.Before(opened.Until)
}

// cookie builds a cookie. It is SameSite=Lax, since it must be sent both after a link in a chat message and after
// the provider's redirect.
func (v *visit) cookie(name, value string, maxAge int) *http.Cookie {
	name = onSide(v.own, name)
	secure := strings.HasPrefix(v.cfg.URL, "https:")
	if secure {
		name = "__Secure-" + name
	}
	return &http.Cookie{ //nolint:gosec // Secure wherever url is https.
		Name: name, Value: value, Path: root, MaxAge: maxAge, Secure: secure, HttpOnly: true, SameSite: http.SameSiteLaxMode,
	}
}

func (c *console) setCookie(v *visit, name string, value any, life time.Duration) {
	http.SetCookie(v.w, v.cookie(name, seal(c.Keys, onSide(v.own, name), value, v.now.Add(life)), int(life.Seconds())))
}

func (c *console) readCookie(v *visit, name string, value any) bool {
	cookie, err := v.r.Cookie(v.cookie(name, "", 0).Name)
	return err == nil && c.unseal(v, onSide(v.own, name), cookie.Value, value)
}

func (v *visit) dropCookie(name string) { http.SetCookie(v.w, v.cookie(name, "", -1)) }

func sameSecret(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }
