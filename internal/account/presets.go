package account

// revokeStyle is how a provider takes a revocation.
type revokeStyle int

const (
	// byForm is RFC 7009.
	byForm revokeStyle = iota
	// byFormWithoutClient is the same without the client's credentials: the token is its own proof.
	byFormWithoutClient
	// byDeletingGrant is GitHub's DELETE, with the client in Basic auth and a live access token in JSON.
	byDeletingGrant
)

// preset is a provider's addresses, and where it departs from RFC 6749.
type preset struct {
	authorizeURL, tokenURL, revokeURL string
	// clientAuth is the default of Config.ClientAuth, if that is not body.
	clientAuth string

	// params go into each authorization request, and offlineScope into its scopes. Without them there is no refresh token.
	params       map[string]string
	offlineScope string
	// scopeParam and scopeSeparator are scope and a space by default.
	scopeParam, scopeSeparator string
	// needsScopes is for a provider that grants nothing without them.
	needsScopes bool
	// noPKCE is for a provider at which using PKCE changes the client for good.
	noPKCE bool

	// sendJSON is for a token endpoint that documents no other body.
	sendJSON bool
	// userTokensMember is the member of a reply that holds the person's tokens, if they are not at its top.
	userTokensMember string
	// deadErrors lists the errors, beside invalid_grant, by which the provider says that a token will never work again.
	deadErrors []string
	// ambiguousErrors lists those that it gives both for a dead token and for other faults.
	ambiguousErrors []string

	revokeStyle revokeStyle
	// revokesOneToken is for a provider at which an access token outlives its refresh token's revocation.
	revokesOneToken bool
	// unknownTokenStatuses lists the statuses with which a revocation is refused for a token that the provider does not know.
	unknownTokenStatuses []int
}

//nolint:gosec // Addresses, and no credential.
var presets = map[string]preset{
	"": {clientAuth: "basic"},
	"google": {
		authorizeURL: "https://accounts.google.com/o/oauth2/v2/auth",
		tokenURL:     "https://oauth2.googleapis.com/token",
		revokeURL:    "https://oauth2.googleapis.com/revoke",
		params:       map[string]string{"access_type": "offline", "prompt": "consent"},
		revokeStyle:  byFormWithoutClient,
		needsScopes:  true,
	},
	"microsoft": {
		authorizeURL: "https://login.microsoftonline.com/common/oauth2/v2.0/authorize",
		tokenURL:     "https://login.microsoftonline.com/common/oauth2/v2.0/token",
		offlineScope: "offline_access",
		deadErrors:   []string{"interaction_required", "consent_required", "login_required"},
		needsScopes:  true,
	},
	"slack": {
		authorizeURL: "https://slack.com/oauth/v2/authorize",
		tokenURL:     "https://slack.com/api/oauth.v2.access",
		revokeURL:    "https://slack.com/api/auth.revoke",
		clientAuth:   "basic",
		// The parameter scope, and the token at the top of the first reply, are those of the app's bot.
		scopeParam: "user_scope", scopeSeparator: ",", userTokensMember: "authed_user",
		noPKCE:      true,
		deadErrors:  []string{"invalid_refresh_token", "token_expired", "token_revoked", "account_inactive"},
		revokeStyle: byFormWithoutClient, revokesOneToken: true,
		needsScopes: true,
	},
	"atlassian": {
		authorizeURL: "https://auth.atlassian.com/authorize",
		tokenURL:     "https://auth.atlassian.com/oauth/token",
		params:       map[string]string{"audience": "api.atlassian.com", "prompt": "consent"},
		offlineScope: "offline_access",
		sendJSON:     true,
		needsScopes:  true,
	},
	"linear": {
		authorizeURL:         "https://linear.app/oauth/authorize",
		tokenURL:             "https://api.linear.app/oauth/token",
		revokeURL:            "https://api.linear.app/oauth/revoke",
		scopeSeparator:       ",",
		ambiguousErrors:      []string{"invalid_request"}, // Linear does not publish its error for a dead refresh token.
		revokeStyle:          byFormWithoutClient,
		unknownTokenStatuses: []int{400, 401},
		needsScopes:          true,
	},
	"github": {
		authorizeURL:         "https://github.com/login/oauth/authorize",
		tokenURL:             "https://github.com/login/oauth/access_token",
		revokeURL:            "https://api.github.com/applications/{client_id}/grant",
		deadErrors:           []string{"bad_refresh_token"},
		revokeStyle:          byDeletingGrant,
		unknownTokenStatuses: []int{404}, // 422 may mean too many requests.
	},
}
