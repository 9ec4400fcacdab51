package rest

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/lazy"
)

// signatureParameter is added to a page link that has one of Follow.Query. It never goes upstream.
const signatureParameter = "gateway_link"

var (
	// linkValue matches one link of a Link header: its address, and its parameters.
	linkValue    = lazy.Regexp(`<([^<>]*)>((?:"[^"]*"|[^<"])*)`)
	pageRelation = lazy.Regexp(`(?i);\s*rel\s*=\s*(?:"(?:[^"]*\s)?)?(?:next|prev|previous|first|last)(?:["\s,;]|$)`)
)

func (r *rule) signsLinks() bool { return r.Follow != nil && len(r.Follow.Query) > 0 }

// signature covers all of what goes upstream for a page link, so that a cursor fits no other path or filter.
func signature(key []byte, path, query string) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(path + "?" + query))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:16])
}

// withCursors returns the rule with the parameters of Follow.Query free.
func (r *rule) withCursors() *rule {
	wider := *r
	wider.Free = slices.Clone(r.Free)
	for _, name := range r.Follow.Query {
		wider.Free = append(wider.Free, "query."+name)
	}
	return &wider
}

// matchLink is match for a rule that signs links. A request without a signature gets nothing from Follow.Query.
func (r *rule) matchLink(in request, key []byte) (request, error) {
	query, _ := url.ParseQuery(in.query) // The match refuses what cannot be read.
	if !query.Has(signatureParameter) {
		return r.match(in)
	}
	in.query = protocol.WithoutParameter(in.query, signatureParameter)
	out, err := r.withCursors().match(in)
	given, wanted := query.Get(signatureParameter), signature(key, out.path, out.query)
	if err == nil && (len(key) == 0 || !hmac.Equal([]byte(given), []byte(wanted))) {
		err = errors.New("query." + signatureParameter + " does not fit; use a page link as it came, with the lease that got it")
	}
	return out, err
}

// links rewrites the addresses in the reply to one request.
type links struct {
	call *protocol.Call
	rule *rule
	// sent is the request as it was matched, and path is where it was answered, after any move.
	sent request
	path string
}

// rewrite points links at the gateway, because an SDK that follows one sends its gateway token along.
func (l *links) rewrite(to, _ http.Header) {
	for i, address := range to["Location"] {
		to["Location"][i] = l.toGateway(address)
	}
	for i, value := range to["Link"] {
		to["Link"][i] = linkValue().ReplaceAllStringFunc(value, func(link string) string {
			match := linkValue().FindStringSubmatch(link)
			if page, ok := l.pageLink(match[1]); ok && pageRelation().MatchString(match[2]) {
				return "<" + page + ">" + match[2]
			}
			return "<" + l.toGateway(match[1]) + ">" + match[2]
		})
	}
}

// withoutSecret removes the parameter that carried the upstream's secret from an address.
func (l *links) withoutSecret(address string) string {
	rest, fragment, hasFragment := strings.Cut(address, "#")
	path, query, hasQuery := strings.Cut(rest, "?")
	if l.call.SecretParameter == "" || !hasQuery {
		return address
	}
	address = strings.TrimSuffix(path+"?"+protocol.WithoutParameter(query, l.call.SecretParameter), "?")
	if hasFragment {
		address += "#" + fragment
	}
	return address
}

// resolve returns the path below the upstream's base path, the query and the fragment of an address, or nil if it is
// not below that path. sameOrigin says whether it is also at the upstream's scheme, host and port.
func (l *links) resolve(address string) (below *url.URL, sameOrigin bool) {
	base, err := url.Parse(l.call.Upstream)
	if err != nil {
		return nil, false
	}
	asked, err := url.Parse(l.call.Upstream + l.path + "?" + l.sent.query)
	if err != nil {
		return nil, false
	}
	target, err := asked.Parse(l.withoutSecret(address))
	if err != nil {
		return nil, false
	}
	path, isBelow := strings.CutPrefix(target.EscapedPath(), base.EscapedPath()+"/")
	if !isBelow {
		return nil, false
	}
	below = &url.URL{RawPath: "/" + path, RawQuery: target.RawQuery, Fragment: target.Fragment}
	below.Path, _ = url.PathUnescape(below.RawPath) // It was escaped just now.
	return below, origin(target) == origin(base)
}

func origin(u *url.URL) string {
	defaultPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	return u.Scheme + "://" + strings.TrimSuffix(strings.ToLower(u.Host), defaultPort)
}

// atUpstream is resolve for an address that must be the upstream's own.
func (l *links) atUpstream(address string) *url.URL {
	if below, sameOrigin := l.resolve(address); sameOrigin {
		return below
	}
	return nil
}

// toGateway returns the gateway's address for one of the upstream's. That allows nothing: a request for it is matched
// like any other.
func (l *links) toGateway(address string) string {
	address = l.withoutSecret(address)
	// This keeps what would not survive parsing, such as a URI template.
	if rest, ok := strings.CutPrefix(address, l.call.Upstream+"/"); ok {
		return l.call.URL + "/" + rest
	}
	if below := l.atUpstream(address); below != nil {
		return l.call.URL + below.String()
	}
	return address
}

// pageLink returns the address of another page of the matched request. Only the link's query is taken, so no link
// leads to another path, and its host does not matter: servers behind a proxy write their public one.
func (l *links) pageLink(address string) (string, bool) {
	if l.rule.Follow == nil || l.sent.method != http.MethodGet {
		return "", false
	}
	target, _ := l.resolve(address)
	if target == nil {
		return "", false
	}
	query, err := url.ParseQuery(target.RawQuery)
	if _, _, isAlias := l.rule.isAlias(target.EscapedPath(), l.sent); err != nil || !isAlias {
		return "", false
	}
	asked, _ := url.ParseQuery(l.sent.query) // The gateway wrote it.
	injected := l.mayBeInjected(asked, query)
	for name := range l.rule.Query {
		if !query.Has(name) {
			query[name] = asked[name]
		}
	}
	// A link with a parameter that the grant lacks keeps it, so that its refusal names it.
	page := encodeQuery(query)
	matched, err := l.rule.withCursors().matchQuery(page)
	if err == nil && slices.ContainsFunc(l.rule.Follow.Query, query.Has) && !injected {
		page = matched + "&" + signatureParameter + "=" + signature(l.call.LinkKey, l.sent.path, matched)
	}
	return strings.TrimSuffix(l.call.URL+l.sent.path+"?"+page, "?"), true
}

// mayBeInjected reports whether the agent could have written part of a link, through a free part or an argument. An upstream
// that copies a value into its links without escaping it lets that value add parameters, or whole links. Such a value
// does not come back whole.
func (l *links) mayBeInjected(asked, linked url.Values) bool {
	for name, values := range asked {
		syntax := "&<%"
		if l.rule.Query[name] != nil && !linked.Has(name) {
			syntax = "<" // Links may leave a bound parameter out, and then only a whole link can have come from it.
		}
		isCursor := slices.Contains(l.rule.Follow.Query, name)
		if !isCursor && strings.ContainsAny(strings.Join(values, ""), syntax) && !slices.Equal(values, linked[name]) {
			return true
		}
	}
	return strings.Contains(l.sent.path, url.PathEscape("<"))
}
