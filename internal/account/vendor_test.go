package account_test

import (
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/oauth2"
)

const vendorClient, vendorSecret = "1234.5678", "a-vendors-client-secret" //nolint:gosec // For tests.

type object = map[string]any

// answer is a status and a JSON body.
type answer struct {
	status int
	body   object
}

func oauthError(status int, code string) answer { return answer{status, object{"error": code}} }

// rotation is what becomes of a refresh token that is used.
type rotation int

const (
	// notReplaced gets no new one.
	notReplaced rotation = iota
	// oldStillWorks does so for good, or for a grace that outlasts the test.
	oldStillWorks
	// oldDies does so at once, with its access token.
	oldDies
)

// vendor is what a vendor documents. It is written apart from the presets, so that it can contradict them.
type vendor struct {
	// The paths of its endpoints. It may have none for revoking.
	authorizePath, tokenPath, revokePath string
	// scopes go into the config. asked must then be in the authorization request, and forbidden must not.
	scopes    string
	asked     map[string]string
	forbidden []string
	// offline reports whether an authorization request earns a refresh token. Nil is always.
	offline func(url.Values) bool

	bodyType   string
	takesBasic bool
	// needsAccept is for a token endpoint that otherwise answers with a form.
	needsAccept bool
	// shape, if set, rewrites a standard reply to a code or a refresh token.
	shape    func(reply object, first bool) object
	rotation rotation

	deadGrant, wrongClient, outage answer
	// deadToken is its API's answer to an access token that does not work.
	deadToken answer
	revoke    func(s *standIn, r *http.Request, params url.Values) answer
}

// standIn enforces a vendor's rules. Its API is /me.
type standIn struct {
	vendor
	t        *testing.T
	url      string
	callback string

	mu sync.Mutex
	// codes has the authorization request of each code that is unused, and the others the owner of each live token.
	codes           map[string]url.Values
	access, refresh map[string]string
	// failure, if set, answers each request to its OAuth endpoints. loseReply loses the reply to the next.
	failure   *answer
	loseReply bool
	// failToken, if set, is a token whose revocation meets an outage.
	failToken string
}

func startStandIn(t *testing.T, v vendor) *standIn {
	s := &standIn{vendor: v, t: t, codes: map[string]url.Values{}, access: map[string]string{}, refresh: map[string]string{}}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func (s *standIn) with(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *standIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := answer{status: http.StatusNotFound}
	switch owner := s.access[strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")]; {
	case r.URL.Path == "/me" && owner != "":
		a = answer{http.StatusOK, object{"sub": owner}}
	case r.URL.Path == "/me":
		a = s.deadToken
	case s.failure != nil:
		a = *s.failure
	case r.URL.Path == s.tokenPath && r.Method == http.MethodPost:
		a = s.token(r, s.params(r, s.bodyType))
	case r.URL.Path == s.revokePath && r.Method == http.MethodDelete:
		a = s.revoke(s, r, s.params(r, jsonBody))
	case r.URL.Path == s.revokePath && r.Method == http.MethodPost:
		a = s.revoke(s, r, s.params(r, formBody))
	default:
		s.t.Errorf("there is no %s %s", r.Method, r.URL)
	}
	if s.loseReply && r.URL.Path != "/me" {
		s.loseReply = false
		panic(http.ErrAbortHandler)
	}
	w.WriteHeader(a.status)
	if a.body != nil {
		_ = json.NewEncoder(w).Encode(a.body)
	}
}

const formBody, jsonBody = "application/x-www-form-urlencoded", "application/json"

func (s *standIn) params(r *http.Request, bodyType string) url.Values {
	body, _ := io.ReadAll(r.Body)
	params, err := url.ParseQuery(string(body))
	if bodyType == jsonBody {
		var members map[string]string
		params, err = url.Values{}, json.Unmarshal(body, &members)
		for name, value := range members {
			params.Set(name, value)
		}
	}
	if err != nil || r.Header.Get("Content-Type") != bodyType || r.URL.RawQuery != "" || s.needsAccept && r.Header.Get("Accept") != jsonBody {
		s.t.Errorf("%s takes %s, and got %v: %v", r.URL, bodyType, r.Header, err)
	}
	return params
}

// authorize has a person grant what an authorization URL asks for, and returns the code.
func (s *standIn) authorize(t *testing.T, address, person string) string {
	t.Helper()
	endpoint, text, _ := strings.Cut(address, "?")
	query, err := url.ParseQuery(text)
	if err != nil || endpoint != s.url+s.authorizePath || query.Get("client_id") != vendorClient || query.Get("redirect_uri") != s.callback ||
		query.Get("response_type") != "code" || query.Get("state") == "" || slices.ContainsFunc(s.forbidden, query.Has) {
		t.Fatalf("the vendor refuses %s", address)
	}
	for name, value := range s.asked {
		if query.Get(name) != value {
			t.Fatalf("%s is not %q in %s", name, value, address)
		}
	}
	code := rand.Text()
	query.Set("person", person)
	s.with(func() { s.codes[code] = query })
	return code
}

func (s *standIn) token(r *http.Request, params url.Values) answer {
	id, secret, basic := r.BasicAuth()
	if !basic {
		id, secret = params.Get("client_id"), params.Get("client_secret")
	}
	if id != vendorClient || secret != vendorSecret || basic && (!s.takesBasic || params.Has("client_secret")) {
		return s.wrongClient
	}
	var owner string
	var withRefresh bool
	first := params.Get("grant_type") == "authorization_code"
	if asked := s.codes[params.Get("code")]; first {
		delete(s.codes, params.Get("code"))
		verified := asked.Get("code_challenge") == oauth2.S256ChallengeFromVerifier(params.Get("code_verifier")) ||
			!asked.Has("code_challenge") && !params.Has("code_verifier")
		if verified && params.Get("redirect_uri") == s.callback {
			owner, withRefresh = asked.Get("person"), s.offline == nil || s.offline(asked)
		}
	} else if params.Get("grant_type") == "refresh_token" {
		owner, withRefresh = s.refresh[params.Get("refresh_token")], s.rotation != notReplaced
		if s.rotation == oldDies {
			s.endGrant(owner)
		}
	}
	if owner == "" {
		return s.deadGrant
	}
	access, refresh := rand.Text(), rand.Text()
	reply := object{"access_token": access, "token_type": "Bearer", "expires_in": 3600, "scope": "granted"}
	s.access[access] = owner
	if withRefresh {
		reply["refresh_token"], s.refresh[refresh] = refresh, owner
	}
	if s.shape != nil {
		reply = s.shape(reply, first)
	}
	return answer{http.StatusOK, reply}
}

// tokensOf returns a person's live tokens among some.
func tokensOf(person string, among ...map[string]string) (found []string) {
	for _, owners := range among {
		for token, owner := range owners {
			if owner == person {
				found = append(found, token)
			}
		}
	}
	return found
}

func (s *standIn) end(tokens ...string) {
	for _, token := range tokens {
		delete(s.access, token)
		delete(s.refresh, token)
	}
}

func (s *standIn) endGrant(person string) { s.end(tokensOf(person, s.access, s.refresh)...) }

// endsGrant is a revocation by which either token ends the whole grant.
func endsGrant(unknown answer) func(*standIn, *http.Request, url.Values) answer {
	return func(s *standIn, _ *http.Request, params url.Values) answer {
		owner := s.access[params.Get("token")] + s.refresh[params.Get("token")]
		if owner == "" {
			return unknown
		}
		s.endGrant(owner)
		return answer{status: http.StatusOK}
	}
}

func slackError(code string) answer { return answer{http.StatusOK, object{"ok": false, "error": code}} }

func hasScope(scope string) func(url.Values) bool {
	return func(asked url.Values) bool { return slices.Contains(strings.Fields(asked.Get("scope")), scope) }
}

var unauthorized = answer{http.StatusUnauthorized, object{"message": "Bad credentials"}}

//nolint:gosec // Paths, and no credential.
var vendors = map[string]vendor{
	"google": {
		authorizePath: "/o/oauth2/v2/auth", tokenPath: "/token", revokePath: "/revoke",
		scopes: "[openid, email]", asked: map[string]string{"scope": "openid email", "code_challenge_method": "S256"},
		offline:  func(q url.Values) bool { return q.Get("access_type") == "offline" && q.Get("prompt") == "consent" },
		bodyType: formBody, takesBasic: true, rotation: notReplaced,
		deadGrant: oauthError(400, "invalid_grant"), wrongClient: oauthError(401, "invalid_client"), outage: oauthError(500, "internal_failure"),
		deadToken: unauthorized, revoke: endsGrant(oauthError(400, "invalid_token")),
	},
	"microsoft": {
		authorizePath: "/common/oauth2/v2.0/authorize", tokenPath: "/common/oauth2/v2.0/token",
		scopes: "[Mail.Read]", asked: map[string]string{"scope": "Mail.Read offline_access", "code_challenge_method": "S256"},
		offline:  hasScope("offline_access"),
		bodyType: formBody, takesBasic: true, rotation: oldStillWorks,
		deadGrant: oauthError(400, "interaction_required"), wrongClient: oauthError(401, "invalid_client"), outage: oauthError(400, "temporarily_unavailable"),
		deadToken: unauthorized,
	},
	"slack": {
		authorizePath: "/oauth/v2/authorize", tokenPath: "/api/oauth.v2.access", revokePath: "/api/auth.revoke",
		scopes: `["chat:write", "search:read"]`, asked: map[string]string{"user_scope": "chat:write,search:read"}, forbidden: []string{"scope", "code_challenge"},
		bodyType: formBody, takesBasic: true, rotation: oldStillWorks,
		shape: func(reply object, first bool) object {
			if reply["token_type"] = "user"; first {
				return object{"ok": true, "token_type": "bot", "access_token": "xoxb-of-the-bot", "authed_user": reply}
			}
			reply["ok"] = true
			return reply
		},
		deadGrant: slackError("invalid_refresh_token"), wrongClient: slackError("bad_client_secret"), outage: slackError("internal_error"),
		deadToken: slackError("token_revoked"),
		revoke: func(s *standIn, _ *http.Request, params url.Values) answer {
			switch token := params.Get("token"); {
			case token == s.failToken:
				return s.outage
			case s.access[token]+s.refresh[token] == "":
				return slackError("invalid_auth")
			default:
				s.end(token)
				return answer{http.StatusOK, object{"ok": true, "revoked": true}}
			}
		},
	},
	"atlassian": {
		authorizePath: "/authorize", tokenPath: "/oauth/token",
		scopes: `["read:jira-work"]`, asked: map[string]string{"scope": "read:jira-work offline_access", "audience": "api.atlassian.com", "prompt": "consent"},
		offline:  hasScope("offline_access"),
		bodyType: jsonBody, rotation: oldStillWorks,
		deadGrant: oauthError(403, "invalid_grant"), wrongClient: oauthError(401, "access_denied"), outage: answer{status: 503},
		deadToken: unauthorized,
	},
	"linear": {
		authorizePath: "/oauth/authorize", tokenPath: "/oauth/token", revokePath: "/oauth/revoke",
		scopes: `[read, "issues:create"]`, asked: map[string]string{"scope": "read,issues:create", "code_challenge_method": "S256"},
		bodyType: formBody, takesBasic: true, rotation: oldStillWorks,
		deadGrant: oauthError(400, "invalid_request"), wrongClient: oauthError(401, "invalid_client"), outage: answer{status: 502},
		deadToken: unauthorized, revoke: endsGrant(answer{status: 400}),
	},
	"github": {
		authorizePath: "/login/oauth/authorize", tokenPath: "/login/oauth/access_token", revokePath: "/applications/" + vendorClient + "/grant",
		scopes: "[]", asked: map[string]string{"code_challenge_method": "S256"}, forbidden: []string{"scope"},
		bodyType: formBody, needsAccept: true, rotation: oldDies,
		deadGrant: oauthError(200, "bad_refresh_token"), wrongClient: oauthError(200, "incorrect_client_credentials"),
		outage:    answer{422, object{"message": "Validation failed, or the endpoint has been spammed."}},
		deadToken: unauthorized,
		revoke: func(s *standIn, r *http.Request, params url.Values) answer {
			id, secret, _ := r.BasicAuth()
			owner := s.access[params.Get("access_token")]
			if r.Method != http.MethodDelete || id != vendorClient || secret != vendorSecret || owner == "" {
				return answer{404, object{"message": "Not Found"}}
			}
			s.endGrant(owner)
			return answer{status: http.StatusNoContent}
		},
	},
}
