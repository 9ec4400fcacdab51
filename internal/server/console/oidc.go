package console

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"golang.org/x/oauth2"

	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/server/httpapi"
	"github.com/jitissuer/jit-issuer/tokens"
)

// oidcFlowLifetime is how long a person may take at the identity provider.
const oidcFlowLifetime = 15 * time.Minute

// oidcFlow is a sign-in that is under way at the provider. It is kept in a cookie, which ties the provider's answer
// to the browser that started it.
type oidcFlow struct{ State, Nonce, Verifier string }

func (c *console) oauthClient(v *visit) (*relyingParty, *oauth2.Config, error) {
	party, err := c.relyingParty(v.cfg, v.own)
	if err != nil {
		return nil, nil, err
	}
	if party == nil && v.own {
		return nil, nil, refusal.New(refusal.NotFound,
			"This issuer has no login provider. Set login.provider, or run issuer accounts connect.")
	}
	if party == nil {
		return nil, nil, refusal.New(refusal.NotFound,
			"No identity provider is set for the console. Set console.provider, or run issuer admin console.")
	}
	endpoint, err := party.endpoint(v.r.Context(), v.now)
	if err != nil {
		return nil, nil, c.providerFailed(v, err)
	}
	scopes := append([]string{"openid"}, party.scopes...)
	slices.Sort(scopes)
	return party, &oauth2.Config{
		ClientID: party.provider.Audience, Endpoint: endpoint,
		RedirectURL: v.cfg.URL + v.home() + "/callback", Scopes: slices.Compact(scopes),
	}, nil
}

func (c *console) providerFailed(v *visit, err error) error {
	c.Log.Error("the console cannot use its identity provider", "as_principal", v.own, "error", err)
	if v.own {
		return refusal.New(refusal.ProviderUnavailable,
			"The login provider cannot be used now. Try again later; the issuer's log tells its operator why.")
	}
	return refusal.New(refusal.ProviderUnavailable, "The identity provider cannot be used now; the issuer's log says why. "+
		"A link from issuer admin console works without it.")
}

func (c *console) startOIDC(v *visit) error {
	_, client, err := c.oauthClient(v)
	if err != nil {
		return err
	}
	f := oidcFlow{rand.Text(), rand.Text(), oauth2.GenerateVerifier()}
	c.setCookie(v, flowCookie, f, oidcFlowLifetime)
	options := []oauth2.AuthCodeOption{oauth2.S256ChallengeOption(f.Verifier), oauth2.SetAuthURLParam("nonce", f.Nonce)}
	if v.query("another") != "" { // The provider would otherwise sign the same person in again, unasked.
		options = append(options, oauth2.SetAuthURLParam("prompt", "login"))
	}
	return v.redirect(client.AuthCodeURL(f.State, options...))
}

func (c *console) finishOIDC(v *visit) error {
	var f oidcFlow
	if !c.readCookie(v, flowCookie, &f) || !sameSecret(f.State, v.query("state")) {
		return refusal.New(refusal.InvalidToken,
			"This sign-in took too long, or did not start in this browser at %s. Start again.", v.cfg.URL)
	}
	v.dropCookie(flowCookie)
	if code := v.query("error"); code != "" {
		return refusal.New(refusal.InvalidToken, "The identity provider refused the sign-in: %.80s.", code)
	}
	party, idToken, err := c.redeemCode(v, f.Verifier)
	if err != nil {
		return err
	}
	identity, err := party.verifier.Verify(v.r.Context(), party.provider.For, idToken, httpapi.PeerAddr(v.r, v.cfg.TrustedProxies))
	if errors.Is(err, tokens.ErrUnavailable) {
		return c.providerFailed(v, err)
	}
	if err == nil {
		err = party.checkNonceAndClient(idToken, f.Nonce)
	}
	if err != nil {
		return refusal.New(refusal.Forbidden, "The ID token is not accepted: %v.", err)
	}
	if !v.own && !v.cfg.MayAdminister(identity) && !v.cfg.MayApprove(identity, "") {
		return notAdminOrApprover(identity.Name)
	}
	if err := c.spendNonce(v.r.Context(), v, f.Nonce, oidcFlowLifetime, "This sign-in has been used. Start again."); err != nil {
		return err
	}
	id, err := c.storeSignIn(v.r.Context(), v, person{Identity: identity, SettingsHash: party.settingsHash})
	if err != nil {
		return err
	}
	return c.finishSignIn(v, id)
}

func (c *console) redeemCode(v *visit, verifier string) (party *relyingParty, idToken string, err error) {
	party, client, err := c.oauthClient(v)
	if err != nil {
		return nil, "", err
	}
	if named := v.query("iss"); named != "" && named != party.provider.Issuer {
		return nil, "", refusal.New(refusal.InvalidToken, "The answer came from another identity provider. Start again.")
	}
	if file := party.secretFile; file != "" {
		clientSecret, err := file.Secret()
		if err != nil {
			return nil, "", c.providerFailed(v, err)
		}
		client.ClientSecret = clientSecret.Reveal()
	}
	ctx := context.WithValue(v.r.Context(), oauth2.HTTPClient, party.http)
	token, err := client.Exchange(ctx, v.query("code"), oauth2.VerifierOption(verifier))
	// This error's own text quotes the reply, which may repeat the secret.
	if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return nil, "", refusal.New(refusal.InvalidToken,
			"The identity provider refused the code (%d %.80s). Start again; if it lasts, check the client's id and secret.",
			refused.Response.StatusCode, refused.ErrorCode)
	}
	if err != nil {
		return nil, "", c.providerFailed(v, err)
	}
	idToken, _ = token.Extra("id_token").(string)
	if idToken == "" {
		return nil, "", c.providerFailed(v, errors.New("its reply has no id_token; allow the client the scope openid"))
	}
	return party, idToken, nil
}
