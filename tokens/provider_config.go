package tokens

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/claim"
	"github.com/jitissuer/jit-issuer/internal/lazy"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/tokenreview"
)

// Role is what a provider's tokens prove.
type Role string

// The roles. A token serves only one.
const (
	Principal Role = "principal"
	Agent     Role = "agent"
	Admin     Role = "admin"
)

// ProviderConfig is one entry of the config file's providers.
type ProviderConfig struct {
	Name           string         `yaml:"name" doc:"The prefix of its identities and groups, as corp in corp:alice."`
	For            Role           `yaml:"for" doc:"What its tokens prove: principal, agent or admin."`
	Issuer         string         `yaml:"issuer" doc:"The iss of its tokens, byte for byte; optional with trust_domain."`
	Audience       string         `yaml:"audience" doc:"What the aud of its tokens must hold."`
	JWKSURL        string         `yaml:"jwks_url" doc:"Where its keys are; found by discovery from the issuer by default."`
	JWKSFile       setting.File   `yaml:"jwks_file" doc:"A file of its public keys, read again when it changes."`
	CAFile         setting.File   `yaml:"ca_file" doc:"The certificates to trust when fetching keys, instead of the system's."`
	JWKSTokenFile  setting.File   `yaml:"jwks_token_file" doc:"A bearer token to fetch keys with, as Kubernetes may ask; read at every fetch."`
	Networks       []netip.Prefix `yaml:"networks" doc:"The networks that its tokens may be presented from; any by default."`
	Match          []claimMatch   `yaml:"match" doc:"Conditions that a token must all meet."`
	SubjectClaim   string         `yaml:"subject_claim" doc:"The claim that names the identity; sub by default."`
	GroupsClaim    string         `yaml:"groups_claim" doc:"The claim that lists its groups; groups by default."`
	Claims         []claim.Spec   `yaml:"claims" doc:"The claims of a principal that policy and actions may use."`
	AllowBearer    bool           `yaml:"allow_bearer" doc:"Let this provider's agents open sessions without a key."`
	TrustDomain    string         `yaml:"trust_domain" doc:"The SPIFFE trust domain that a token's sub must be in."`
	AllowPlainHTTP bool           `yaml:"allow_plain_http" doc:"Fetch keys over plain HTTP off loopback."`

	AudienceClaim string              `yaml:"audience_claim" doc:"The claim that holds the audience, such as client_id; aud by default."`
	GroupsFrom    *groupsFrom         `yaml:"groups_from" doc:"How to read a groups claim that is not a plain list of names."`
	TokenReview   *tokenreview.Config `yaml:"token_review" doc:"The Kubernetes cluster that must also accept each token."`
	EndWithToken  bool                `yaml:"end_with_token" doc:"End a session when its agent's token expires, or token_review refuses it."`

	// ForeignAudiences are those that a token must not have beside Audience, since they serve another purpose.
	ForeignAudiences []string `yaml:"-"`
}

// claimMatch is the name that the released API gives this type.
type claimMatch = claim.Match

var trustDomainPattern = lazy.Regexp(`^[a-z0-9._-]{1,255}$`)

// Validate checks the entry and fills in its defaults. It reads no file.
func (c *ProviderConfig) Validate() error {
	if err := binding.CheckName(c.Name); err != nil {
		return setting.Errorf("name", "%v", err)
	}
	switch {
	case c.For != Principal && c.For != Agent && c.For != Admin:
		return setting.Errorf("for", "%.80q is not a role; write principal, agent or admin", c.For)
	case c.Issuer == "" && c.TrustDomain == "":
		return setting.Errorf("issuer", "is missing; write the iss of the provider's tokens")
	case c.Audience == "":
		return setting.Errorf("audience", "is missing; write the aud that the provider puts in tokens for this issuer")
	case c.AllowBearer && c.For != Agent:
		return setting.Errorf("allow_bearer", "applies only to a provider for agents; remove it")
	case len(c.Claims) > 0 && c.For != Principal:
		return setting.Errorf("claims", "applies only to a provider for principals; remove it")
	case c.EndWithToken && c.For != Agent:
		return setting.Errorf("end_with_token", "applies only to a provider for agents; remove it")
	case c.TokenReview != nil && c.For == Admin:
		return setting.Errorf("token_review", "would lock admins out whenever the cluster is down; remove it")
	case c.TokenReview != nil && c.TokenReview.Interval != 0 && !c.EndWithToken:
		return setting.Errorf("token_review.interval", "has no effect without end_with_token: true; add that, or remove this")
	case c.TrustDomain != "" && !trustDomainPattern().MatchString(c.TrustDomain):
		return setting.Errorf("trust_domain", "%.80q is not a trust domain; write it in lower case without spiffe://, as example.org", c.TrustDomain)
	case c.Networks != nil && len(c.Networks) == 0:
		return setting.Errorf("networks", "is empty; list some, or leave it out to allow any")
	}
	for i, network := range c.Networks {
		if !network.IsValid() || network.Addr().Is4In6() {
			return setting.Errorf(fmt.Sprintf("networks[%d]", i), "is not a network; write it as 10.0.0.0/8 or fd00::/8")
		}
	}
	c.SubjectClaim = cmp.Or(c.SubjectClaim, "sub")
	c.AudienceClaim = cmp.Or(c.AudienceClaim, "aud")
	c.GroupsClaim = cmp.Or(c.GroupsClaim, "groups")
	if err := cmp.Or(c.validateKeySource(), c.validateGroups(), claim.Validate(c.Claims)); err != nil {
		return err
	}
	return c.validateMatch()
}

func (c *ProviderConfig) validateKeySource() error {
	switch {
	case c.JWKSFile != "" && c.JWKSURL != "":
		return setting.Errorf("jwks_url", "cannot stand beside jwks_file; keep one")
	case c.JWKSFile != "" && c.CAFile != "":
		return setting.Errorf("ca_file", "has no effect beside jwks_file; remove it")
	case c.JWKSFile != "" && c.JWKSTokenFile != "":
		return setting.Errorf("jwks_token_file", "has no effect beside jwks_file; remove it")
	case c.JWKSFile != "":
		return nil
	case c.JWKSURL != "":
		return setting.CheckURL("jwks_url", c.JWKSURL, c.AllowPlainHTTP)
	case !strings.HasPrefix(c.Issuer, "https://") && !strings.HasPrefix(c.Issuer, "http://"):
		return setting.Errorf("issuer", "is not a URL, so its keys cannot be discovered; write a URL, or add jwks_url or jwks_file")
	}
	return setting.CheckURL("issuer", c.Issuer, c.AllowPlainHTTP)
}

func validateConditions(key string, conditions []claimMatch) error {
	for i, m := range conditions {
		if m.Claim == "" {
			return setting.Errorf(fmt.Sprintf("%s[%d].claim", key, i), "is missing; name a claim")
		}
		if m.Value != "" && m.Word != "" {
			return setting.Errorf(fmt.Sprintf("%s[%d].word", key, i), "cannot stand beside value; keep one")
		}
		if m.Value == "" && m.Word == "" {
			return setting.Errorf(fmt.Sprintf("%s[%d].value", key, i), "is missing; write what the claim must be")
		}
	}
	return nil
}

func (c *ProviderConfig) validateMatch() error {
	if err := validateConditions("match", c.Match); err != nil {
		return err
	}
	required := tenantClaims(c.Issuer)
	if required != nil && !slices.ContainsFunc(c.Match, func(m claimMatch) bool { return slices.Contains(required, m.Claim) }) {
		return setting.Errorf("match", "any customer of %s can get a token for any audience; match one of the claims %s", c.Issuer, strings.Join(required, ", "))
	}
	if c.For == Admin && c.JWKSFile == "" && len(c.Match) == 0 {
		return setting.Errorf("match", "is missing, so everyone who can log in would be an admin; write one such as [{claim: groups, value: sre}]")
	}
	return nil
}

// tenantClaims returns the claims that tie a token to one customer of a public issuer, which anyone can get a token
// from. For any other issuer it returns nil. A name that can be given up and then registered by someone else, such
// as a repository's, is not among them.
func tenantClaims(issuer string) []string {
	switch strings.TrimSuffix(issuer, "/") {
	case "https://token.actions.githubusercontent.com":
		return []string{"repository_owner_id", "repository_id", "enterprise_id"}
	case "https://accounts.google.com", "accounts.google.com":
		return []string{"hd", "sub", "email"}
	case "https://gitlab.com":
		return []string{"namespace_id", "project_id"}
	}
	return nil
}

// CheckProviders checks the rules that span entries: names are unique, one pair of issuer and audience serves only
// one role, and no claim is shared by accident. An error's key is relative to the list, such as "[2].audience".
//
// A pair is the same whichever claim holds its audience: a client gets both an ID token, with its id in aud, and an
// access token, with that id in client_id.
func CheckProviders(configs []ProviderConfig) error {
	for i, c := range configs {
		for _, earlier := range configs[:i] {
			sameSource := c.Issuer != "" && c.Issuer == earlier.Issuer || c.TrustDomain != "" && c.TrustDomain == earlier.TrustDomain
			switch {
			case c.Name == earlier.Name:
				return setting.Errorf(fmt.Sprintf("[%d].name", i), "%q is used twice", c.Name)
			case sameSource && c.Audience == earlier.Audience && c.For != earlier.For:
				return setting.Errorf(fmt.Sprintf("[%d].audience", i), "provider %s already takes this issuer and audience for the role %s; give each role an audience of its own", earlier.Name, earlier.For)
			}
			for j, spec := range c.Claims {
				if err := spec.CheckBeside(earlier.Name, earlier.Claims); err != nil {
					return setting.Errorf(fmt.Sprintf("[%d].claims[%d]", i, j), "%v", err)
				}
			}
		}
	}
	return nil
}
