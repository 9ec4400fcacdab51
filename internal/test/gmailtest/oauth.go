package gmailtest

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// The one OAuth client.
const (
	ClientID     = "1234-abcd.apps.googleusercontent.com"
	ClientSecret = "GOCSPX-of-the-stand-in" //nolint:gosec // For tests.
)

// ClientFile is the client as Google's console downloads it.
var ClientFile = fmt.Sprintf(`{"web":{"client_id":%q,"project_id":"agent","client_secret":%q}}`, ClientID, ClientSecret)

type grant struct {
	mailbox string
	scopes  []string
}

// Token returns an access token for a mailbox, with one of Gmail's scopes, such as "gmail.send".
func (s *Server) Token(mailbox, scope string) string {
	return s.issue("ya29.", grant{mailbox, []string{"https://www.googleapis.com/auth/" + scope}})
}

func (s *Server) issue(prefix string, g grant) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	text := prefix + rand.Text()
	s.grants[text] = g
	return text
}

// authorize consents at once, for the mailbox in login_hint or else alice's.
func (s *Server) authorize(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	scopes := strings.Fields(query.Get("scope"))
	if query.Get("client_id") != ClientID || slices.ContainsFunc(scopes, func(scope string) bool { return s.discovery.Auth.OAuth2.Scopes[scope] == nil }) {
		http.Error(w, "invalid_client or invalid_scope", http.StatusBadRequest)
		return
	}
	code := s.issue("4/", grant{cmp.Or(query.Get("login_hint"), "alice@example.com"), scopes})
	back := query.Get("redirect_uri") + "?" + url.Values{"code": {code}, "state": {query.Get("state")}}.Encode()
	http.Redirect(w, r, back, http.StatusFound) //nolint:gosec // A stand-in on loopback.
}

// token takes only codes, and its tokens outlast any test.
func (s *Server) token(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, 1<<20)
	code := r.PostFormValue("code")
	s.mu.Lock()
	g, known := s.grants[code]
	delete(s.grants, code)
	s.mu.Unlock()
	switch {
	case r.PostFormValue("client_id") != ClientID || r.PostFormValue("client_secret") != ClientSecret:
		answer(w, http.StatusUnauthorized, object{"error": "invalid_client"})
	case !known:
		answer(w, http.StatusBadRequest, object{"error": "invalid_grant"})
	default:
		answer(w, http.StatusOK, object{
			"access_token": s.issue("ya29.", g), "refresh_token": "1//" + rand.Text(), "token_type": "Bearer", "expires_in": 3599,
			"scope": strings.Join(g.scopes, " "),
		})
	}
}
