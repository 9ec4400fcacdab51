package login

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/jitissuer/jit-issuer/internal/jwks"
	"github.com/jitissuer/jit-issuer/secret"
)

// renewEarly is the least life that a token must have left in order to be used.
const renewEarly = 30 * time.Second

// Token returns a JWT for the issuer, and refreshes the grant if need be. If the provider cannot answer now, the error
// has the reason provider_unavailable.
func (l *Login) Token(ctx context.Context) (secret.Value, error) {
	unlock, err := l.store.lock(ctx, l.Role)
	if err != nil {
		return secret.Value{}, err
	}
	defer unlock()
	saved, err := l.store.Load(l.Role)
	switch {
	case err != nil:
		return secret.Value{}, err
	case saved == nil:
		return secret.Value{}, l.ended("you have logged out")
	case saved.URL != l.URL || saved.Name != l.Name:
		return secret.Value{}, fmt.Errorf("this started as %s at %s, and you have signed in anew since; start it again",
			l.Name, l.URL)
	case l.store.now().Before(saved.RenewAt):
		return saved.JWT, nil
	case saved.RefreshToken.IsZero():
		return secret.Value{}, l.ended("the provider gave no refresh token")
	}
	if err := uninterrupted(ctx, saved.refresh); err != nil {
		return secret.Value{}, err
	}
	return saved.JWT, nil
}

// uninterrupted lets f finish though ctx ends or a signal comes, and reports the signal afterwards. A refresh that
// Ctrl-C cut short could spend the refresh token and lose its successor.
func uninterrupted(ctx context.Context, f func(context.Context) error) error {
	caught := make(chan os.Signal, 1)
	for _, s := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		if !signal.Ignored(s) {
			signal.Notify(caught, s)
		}
	}
	err := f(context.WithoutCancel(ctx))
	signal.Stop(caught)
	if len(caught) > 0 {
		return errors.Join(err, fmt.Errorf("stopped by the signal %v", <-caught))
	}
	return err
}

// refresh gets new tokens from the provider, and saves them. The caller holds the lock.
func (l *Login) refresh(ctx context.Context) error {
	// oauth2.Config's refresh cannot name a resource. clientcredentials sends any parameters, the grant type included.
	request := clientcredentials.Config{
		ClientID: l.Client.ClientID, ClientSecret: l.Client.PublishedSecret,
		TokenURL: l.Endpoints.Token, AuthStyle: oauth2.AuthStyleInParams,
		EndpointParams: url.Values{"grant_type": {"refresh_token"}, "refresh_token": {l.RefreshToken.Reveal()}},
	}
	if l.Client.Resource != "" {
		request.EndpointParams.Set("resource", l.Client.Resource)
	}
	reply, err := request.Token(withHTTPClient(ctx))
	if isDeadGrant(err) {
		return l.ended("the provider no longer accepts it")
	} else if err != nil {
		return unavailable("your login cannot be renewed now, and is kept: %v; try again later", l.providerError(err))
	}
	// The old refresh token is spent even if the rest of the reply is of no use.
	unusable := l.setTokens(reply)
	if err := l.store.save(l); err != nil {
		return l.ended(fmt.Sprintf("its renewal could not be saved (%v)", err))
	}
	if unusable != nil {
		return l.ended(fmt.Sprintf("at its renewal %v", unusable))
	}
	return nil
}

// isDeadGrant reports whether the provider has said for certain that the person must sign in again.
func isDeadGrant(err error) bool {
	refused, ok := errors.AsType[*oauth2.RetrieveError](err)
	if !ok {
		return false
	}
	status := refused.Response.StatusCode
	codes := []string{"invalid_grant", "interaction_required", "login_required", "consent_required"}
	return status < http.StatusInternalServerError && status != http.StatusTooManyRequests &&
		slices.Contains(codes, refused.ErrorCode)
}

// setTokens keeps a reply's refresh token, and its JWT if that is fit for the issuer. It checks no signature: the reply
// came straight from the provider, and the issuer verifies the JWT.
func (l *Login) setTokens(reply *oauth2.Token) error {
	l.RefreshToken = secret.New(reply.RefreshToken) // The library puts in the old one if the reply has none.
	kind, token, audience := "ID token", idToken(reply), l.Client.ClientID
	if l.Client.Resource != "" {
		kind, token, audience = "access token", reply.AccessToken, l.Client.Resource
	}
	claims := jwks.Peek(token)
	switch {
	case token == "":
		return fmt.Errorf("the provider gave no %s", kind)
	case claims.Issuer != l.Client.Provider || !claims.Audience.Contains(audience) || claims.Expiry == nil:
		return fmt.Errorf("the provider's %s is not a JWT from %s for the audience %s", kind, l.Client.Provider, audience)
	case l.Subject != "" && claims.Subject != l.Subject:
		return fmt.Errorf("the provider's %s names another person", kind)
	}
	l.Subject, l.JWT, l.Expiry = claims.Subject, secret.New(token), claims.Expiry.Time()
	now := l.store.now()
	left := l.Expiry.Sub(now)
	if claims.IssuedAt != nil { // This machine's clock may be behind.
		left = min(left, l.Expiry.Sub(claims.IssuedAt.Time()))
	}
	l.RenewAt = now.Add(left - renewEarly)
	return nil
}

func idToken(reply *oauth2.Token) string {
	token, _ := reply.Extra("id_token").(string)
	return token
}

// ended returns the error for a login that can no longer be used.
func (l *Login) ended(why string) error {
	return fmt.Errorf("your login has ended, since %s; run: %s", why, l.Command())
}
