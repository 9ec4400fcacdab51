package login

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/oauth2"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

// signInTimeout is how long a person may take at the provider.
const signInTimeout = 15 * time.Minute

// Options describes a sign-in.
type Options struct {
	// URL is the issuer's.
	URL  string
	Role tokens.Role
	// Device asks for a device code though there may be a browser.
	Device bool
	// Browse shows the person a page. It is nil if there is no browser.
	Browse func(address string) error
	// Say tells the person one line, which may hold text from the issuer or the provider.
	Say func(format string, args ...any)
}

// SignIn signs the person in as the issuer says to, and saves the login once the issuer has accepted it. Until then, an
// earlier login stays as it is.
func (s Store) SignIn(ctx context.Context, opts Options) (*Login, error) {
	l := &Login{store: s, Role: opts.Role, URL: strings.TrimRight(opts.URL, "/")}
	if setting.IsPlainOffLoopback(l.URL) {
		return nil, fmt.Errorf("%s would carry your token in clear; use https", l.URL)
	}
	if setting.CheckURL("", l.URL, false) != nil {
		return nil, errors.New("write the issuer's address as https://issuer.example.com")
	}
	// Fail before the person signs in if the login could not be saved. The lock is not held while they do so.
	unlock, err := s.lockForSignIn(ctx, l)
	if err != nil {
		return nil, err
	}
	unlock()
	if err := l.discoverClient(ctx); err != nil {
		return nil, err
	}
	opts.Say("%s has you sign in at %s, as its client %.200s.", l.URL, l.Client.Provider, l.Client.ClientID)
	reply, err := l.authorize(ctx, opts)
	if err != nil {
		return nil, err
	}
	if err := l.setTokens(reply); err != nil {
		return nil, err
	}
	if l.Name, err = l.fetchName(ctx); err != nil {
		return nil, fmt.Errorf("the provider signed you in, but the issuer did not: %w", err)
	}
	if err := s.linkFromDefaultFolder(); err != nil {
		opts.Say("The login is hidden only from agents that you start with this XDG_CONFIG_HOME: %v.", err)
	}
	unlock, err = s.lockForSignIn(ctx, l)
	if err != nil {
		return nil, err
	}
	defer unlock()
	// An earlier grant is dropped and not revoked: at many providers that would end the new one too.
	return l, s.save(l)
}

// lockForSignIn takes the lock of l's role. It fails if the person is signed in at another issuer, so that a link to a
// look-alike cannot quietly replace their own.
func (s Store) lockForSignIn(ctx context.Context, l *Login) (unlock func(), err error) {
	unlock, err = s.lock(ctx, l.Role)
	if err != nil {
		return nil, err
	}
	for _, role := range []tokens.Role{tokens.Principal, tokens.Admin} {
		earlier, err := s.Load(role)
		if earlier != nil && earlier.URL != l.URL {
			err = fmt.Errorf("you are signed in at %s, and %s is another issuer; if you mean to change, first run: issuer logout",
				earlier.URL, l.URL)
		}
		if err != nil {
			unlock()
			return nil, err
		}
	}
	return unlock, nil
}

// discoverClient asks the issuer which client to be, and the provider for its endpoints.
func (l *Login) discoverClient(ctx context.Context) (err error) {
	var offered api.Login
	if err := getFromIssuer(ctx, l.URL, "/v1/login", secret.Value{}, &offered); err != nil {
		return err
	}
	switch {
	case offered.URL != l.URL:
		return fmt.Errorf("the issuer at %s calls itself %.200q; if that is the one that you mean, sign in with that address",
			l.URL, offered.URL)
	case l.Role == tokens.Principal:
		l.Client = offered.Principal
	case offered.Admin == nil:
		return fmt.Errorf("admins cannot sign in at %s, since its config has no login.admin", l.URL)
	default:
		l.Client = *offered.Admin
	}
	if err := checkClient(l.URL, l.Client); err != nil {
		return fmt.Errorf("%s is not safe to sign in to: %w", l.URL, err)
	}
	l.Endpoints, err = discover(ctx, l.Client.Provider)
	return err
}

// authorize has the person sign in at the provider, by device code or by browser.
func (l *Login) authorize(ctx context.Context, opts Options) (reply *oauth2.Token, err error) {
	ctx, cancel := context.WithTimeout(withHTTPClient(ctx), signInTimeout)
	defer cancel()
	switch hasDevice := l.Endpoints.Device != ""; {
	case hasDevice && (opts.Device || opts.Browse == nil):
		return l.byDeviceCode(ctx, opts)
	case opts.Device:
		return nil, fmt.Errorf("%s gives no device codes; leave out --device", l.Client.Provider)
	}
	return l.byBrowser(ctx, opts)
}

var errTookTooLong = errors.New("the sign-in was not finished in time; start again")
