package check

import (
	"regexp"

	"github.com/jitissuer/jit-issuer/tokens"
)

const entraWarning = "any application in the tenant can get a token of its own for this audience, and be a principal; " +
	"require a person's with match: [{claim: scp, word: access_as_user}]"

var entraIssuer = regexp.MustCompile(`^https://(login\.microsoftonline\.(com|us)|sts\.windows\.net)/`)

// admitsEntraApplications reports whether an Entra ID provider of principals matches no claim that could tell a
// person, or a chosen application, from any other application.
func admitsEntraApplications(provider tokens.ProviderConfig) bool {
	for _, m := range provider.Match {
		if m.Claim != "tid" && m.Claim != "ver" {
			return false
		}
	}
	// An application's own token has none of the claims that hold a person's name.
	namesAnyone := provider.SubjectClaim == "" || provider.SubjectClaim == "sub" || provider.SubjectClaim == "oid"
	return provider.For == tokens.Principal && namesAnyone && entraIssuer.MatchString(provider.Issuer)
}
