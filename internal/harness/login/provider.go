package login

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/oauth2"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/jwks"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

const requestTimeout = 30 * time.Second

// httpClient follows no redirect, which could lead a token elsewhere.
var httpClient = &http.Client{Timeout: requestTimeout, CheckRedirect: setting.NoRedirects}

func withHTTPClient(ctx context.Context) context.Context {
	return context.WithValue(ctx, oauth2.HTTPClient, httpClient)
}

// endpoints is what we use of a provider's discovery document.
type endpoints struct {
	Authorization string `json:"authorization_endpoint"`
	Token         string `json:"token_endpoint"`
	Device        string `json:"device_authorization_endpoint,omitempty"`
	Revocation    string `json:"revocation_endpoint,omitempty"`
	// SendsIss says that the provider names itself in each redirect back to us, as RFC 9207 describes.
	SendsIss bool     `json:"authorization_response_iss_parameter_supported"`
	Scopes   []string `json:"scopes_supported,omitempty"`
}

// checkClient refuses what an honest issuer at address would not ask for.
func checkClient(address string, c api.LoginClient) error {
	switch {
	case setting.CheckURL("", c.Provider, false) != nil,
		strings.HasPrefix(address, "https:") && !strings.HasPrefix(c.Provider, "https:"):
		return fmt.Errorf("its provider %.200q is not an https URL", c.Provider)
	case c.Resource != "" && !api.IsAudienceOf(address, c.Resource):
		return fmt.Errorf("it asks for an access token for %.200q, which is another service", c.Resource)
	case c.Prompt == "" || slices.Contains(strings.Fields(c.Prompt), "none"):
		return errors.New("it asks for a sign-in that you would not see")
	case c.ClientID == "" || len(c.RedirectURIs) == 0:
		return errors.New("it names no client")
	}
	for _, uri := range c.RedirectURIs {
		if err := setting.CheckLoopbackRedirect("its redirect URI", uri); err != nil {
			return err
		}
	}
	return nil
}

// discover asks the provider itself for its endpoints.
func discover(ctx context.Context, provider string) (found endpoints, err error) {
	source := jwks.Source{Issuer: provider, DiscoveryName: "openid-configuration"}
	if err := source.Discover(ctx, httpClient, &found); err != nil {
		return found, fmt.Errorf("the provider %s cannot be used: %w", provider, err)
	}
	for _, endpoint := range []struct {
		name, address string
		required      bool
	}{
		{"authorization_endpoint", found.Authorization, true},
		{"token_endpoint", found.Token, true},
		{"device_authorization_endpoint", found.Device, false},
		{"revocation_endpoint", found.Revocation, false},
	} {
		if endpoint.address == "" && !endpoint.required {
			continue
		}
		if err := source.CheckEndpoint(endpoint.name, endpoint.address); err != nil {
			return found, fmt.Errorf("the %s of the provider %s cannot be used: %w", endpoint.name, provider, err)
		}
	}
	// The person must sign in at the provider's own host, as at Google, or at that of its token endpoint, as at Cognito.
	// Otherwise a false provider could have them sign in at a real one, and be sent the code.
	for _, start := range []string{found.Authorization, found.Device} {
		if start != "" && hostOf(start) != hostOf(provider) && hostOf(start) != hostOf(found.Token) {
			return found, fmt.Errorf("the provider %s has you sign in at %s, but has the code sent to %s",
				provider, hostOf(start), hostOf(found.Token))
		}
	}
	return found, nil
}

func hostOf(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return u.Host
}

func (l *Login) oauthConfig() *oauth2.Config {
	scopes := append([]string{"openid"}, l.Client.Scopes...)
	// Google refuses this scope, and gives a desktop client a refresh token without it.
	if slices.Contains(l.Endpoints.Scopes, "offline_access") {
		scopes = append(scopes, "offline_access")
	}
	slices.Sort(scopes)
	return &oauth2.Config{
		ClientID: l.Client.ClientID, ClientSecret: l.Client.PublishedSecret, Scopes: slices.Compact(scopes),
		Endpoint: oauth2.Endpoint{
			AuthURL: l.Endpoints.Authorization, TokenURL: l.Endpoints.Token, DeviceAuthURL: l.Endpoints.Device,
			AuthStyle: oauth2.AuthStyleInParams,
		},
	}
}

// withResource adds the resource of RFC 8707, if the login has one, to a request's options.
func (l *Login) withResource(options ...oauth2.AuthCodeOption) []oauth2.AuthCodeOption {
	if l.Client.Resource != "" {
		options = append(options, oauth2.SetAuthURLParam("resource", l.Client.Resource))
	}
	return options
}

// providerError describes a failed request to the provider. The library's own error quotes the reply, which may
// repeat a token.
func (l *Login) providerError(err error) error {
	if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		text := fmt.Sprintf("%s answered %d %.80s", l.Client.Provider, refused.Response.StatusCode, refused.ErrorCode)
		return errors.New(strings.TrimSpace(text))
	}
	return fmt.Errorf("no usable answer came from %s (%w)", l.Client.Provider, causeOf(err))
}

// causeOf returns the part of a failed request's error that cannot quote a token.
func causeOf(err error) error {
	return cmp.Or(printable.NetworkCause(err), errors.New("the reply was cut short or malformed"))
}

func unavailable(format string, args ...any) error {
	return &client.Error{Reason: "provider_unavailable", Message: fmt.Sprintf(format, args...)}
}
