package login

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/oauth2"
)

// byDeviceCode follows RFC 8628: the person enters a code on any device, while this process polls.
func (l *Login) byDeviceCode(ctx context.Context, opts Options) (*oauth2.Token, error) {
	// A provider that demands PKCE of a client may do so here too, and the others ignore it.
	config, verifier := l.oauthConfig(), oauth2.GenerateVerifier()
	options := l.withResource(oauth2.S256ChallengeOption(verifier))
	if config.ClientSecret != "" {
		options = append(options, oauth2.SetAuthURLParam("client_secret", config.ClientSecret))
	}
	code, err := config.DeviceAuth(ctx, options...)
	if err != nil {
		return nil, fmt.Errorf("there is no device code, since %w; have the client allowed that grant, or set BROWSER",
			l.providerError(err))
	}
	opts.Say("On any device, open %.500s and enter the code %.80s", code.VerificationURI, code.UserCode)
	reply, err := config.DeviceAccessToken(ctx, code, l.withResource(oauth2.VerifierOption(verifier))...)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, errTookTooLong
	} else if err != nil {
		return nil, fmt.Errorf("you are not signed in, since %w", l.providerError(err))
	}
	return reply, nil
}
