package rest

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/internal/gateway/mail"
	"github.com/jitissuer/jit-issuer/internal/lazy"
)

// Failed reports whether the body of a reply tells of a failure that its status need not: GraphQL's errors come with 200.
func (d *Draft) Failed(body []byte) bool {
	var reply struct {
		Errors []struct{} `json:"errors"`
	}
	return d.rule.GraphQL && json.Unmarshal(body, &reply) == nil && len(reply.Errors) > 0
}

// Rewriter returns what makes the body of the reply fit for a model, or nil if it is to stay as it is.
func (d *Draft) Rewriter() func([]byte) []byte {
	if d.choice.ReadableMail {
		return mail.Readable
	}
	return nil
}

var nextRelation = lazy.Regexp(`(?i);\s*rel\s*=\s*(?:"(?:[^"]*\s)?)?next(?:["\s,;]|$)`)

// NextPage finds the next page in the Link headers of the gateway's reply to d, if the lease could have asked for it.
// If the grant leaves all that changes free, it returns those members of the input. Otherwise it returns the link's
// signed query, which fits only the key that signed it.
func (d *Draft) NextPage(gatewayURL string, links []string, key []byte) (members map[string]any, signedQuery string) {
	for _, link := range linkValue().FindAllStringSubmatch(strings.Join(links, ","), -1) {
		target, atGateway := strings.CutPrefix(link[1], gatewayURL)
		path, rawQuery, _ := strings.Cut(target, "?")
		if !atGateway || !nextRelation().MatchString(link[2]) || d.Method != http.MethodGet {
			continue
		}
		out, _, err := d.rule.allow(request{method: d.Method, path: path, query: rawQuery}, key)
		if own, _ := d.rule.matchPath(d.Path); err != nil || out.path != own {
			continue
		}
		query, _ := url.ParseQuery(rawQuery) // It has been matched.
		if query.Has(signatureParameter) {
			return nil, rawQuery
		}
		members = map[string]any{}
		for _, part := range d.choice.parts {
			switch values := query[part.Name]; {
			case part.Kind != "query" || values == nil:
			case part.Repeats:
				members[d.tool.members[part]] = values
			default:
				members[d.tool.members[part]] = values[0]
			}
		}
		return members, ""
	}
	return nil, ""
}

// HasNextPage reports whether Link headers name a next page.
func HasNextPage(links []string) bool { return nextRelation().MatchString(strings.Join(links, ",")) }
