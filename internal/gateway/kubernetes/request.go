package kubernetes

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxSegment is far above the length of any object's name.
const maxSegment = 1024

var methodVerbs = map[string]string{
	http.MethodGet: "get", http.MethodHead: "get", http.MethodPost: "create",
	http.MethodPut: "update", http.MethodPatch: "patch", http.MethodDelete: "delete",
}

// attributes are what the API server authorizes of a request for a resource.
type attributes struct {
	verb, group, resource, subresource, namespace, name string
}

// attributesOf is the reverse of target.
func attributesOf(group, target string) attributes {
	resource, subresource, _ := strings.Cut(target, "/")
	return attributes{group: group, resource: resource, subresource: subresource}
}

// target returns the resource as a rule names it: pods, or pods/log.
func (a attributes) target() string { return strings.TrimSuffix(a.resource+"/"+a.subresource, "/") }

// String gives, for example, "patch deployments.apps/scale web in namespace shop".
func (a attributes) String() string {
	text := a.verb + " " + strings.TrimSuffix(strings.TrimSuffix(a.resource+"."+a.group, ".")+"/"+a.subresource, "/")
	if a.name != "" {
		text += " " + a.name
	}
	if a.namespace == "" {
		return text + " at the cluster scope"
	}
	return text + " in namespace " + a.namespace
}

// request is what a method, a path and a query mean to the API server. It follows RequestInfo in k8s.io/apiserver, and
// has no form for what that would read only by dropping or guessing a part.
type request struct {
	attributes
	// discovery says that the request reads the API's description. It then has no attributes.
	discovery bool
	// path and query go upstream. They are built from what was read, in one encoding.
	path  string
	query url.Values
}

func parseRequest(method, escapedPath, rawQuery string) (*request, error) {
	r := &request{attributes: attributes{verb: methodVerbs[method]}}
	if r.verb == "" {
		return nil, errors.New("the API has no such method")
	}
	parts, err := r.readPath(escapedPath)
	if err != nil {
		return nil, err
	}
	r.query, err = url.ParseQuery(rawQuery)
	if err != nil {
		return nil, errors.New("the query has a semicolon or a broken escape")
	}
	switch {
	case r.verb == "get" && isDiscovery(parts):
		r.discovery = true
		return r, nil
	case len(parts) >= 3 && parts[0] == "api":
		err = r.readResource(parts[2:])
	case len(parts) >= 4 && parts[0] == "apis":
		r.group = parts[1]
		err = r.readResource(parts[3:])
	default:
		err = errors.New("the path is neither a resource's nor one of discovery")
	}
	return r, err
}

// readPath returns the decoded segments, without the empty one after a last slash.
func (r *request) readPath(escaped string) (parts []string, err error) {
	inner, endsInSlash := strings.CutSuffix(strings.TrimPrefix(escaped, "/"), "/")
	var path strings.Builder
	for part := range strings.SplitSeq(inner, "/") {
		part, err := url.PathUnescape(part)
		if err != nil || !isSegment(part) {
			return nil, errors.New("the path has an empty or dot segment, or one with a slash, a percent sign or a control character")
		}
		parts = append(parts, part)
		path.WriteString("/" + url.PathEscape(part))
	}
	if endsInSlash {
		path.WriteString("/")
	}
	r.path = path.String()
	return parts, nil
}

// isSegment reports whether text is one segment of a path, however often it is decoded or cleaned.
func isSegment(text string) bool {
	return text != "" && text != "." && text != ".." && len(text) <= maxSegment && utf8.ValidString(text) &&
		!strings.ContainsAny(text, `/\%`) && !strings.ContainsFunc(text, unicode.IsControl)
}

// isDiscovery reports whether a path describes the API. Kubernetes shows these to everyone who has logged in.
func isDiscovery(parts []string) bool {
	switch parts[0] {
	case "version":
		return len(parts) == 1
	case "api":
		return len(parts) <= 2
	case "apis":
		return len(parts) <= 3
	case "openapi":
		return len(parts) == 2 && parts[1] == "v2" || len(parts) >= 2 && len(parts) <= 5 && parts[1] == "v3"
	}
	return false
}

// readResource reads the segments after the API's version.
func (r *request) readResource(parts []string) error {
	switch {
	case parts[0] == "proxy":
		return errors.New("/proxy/ paths are no longer served; use the proxy subresource")
	case parts[0] == "watch" && (r.verb != "get" || len(parts) == 1):
		return errors.New("a /watch/ path takes GET and a resource")
	case parts[0] == "watch":
		r.verb, parts = "watch", parts[1:]
	}
	// A namespace counts as being inside itself.
	if parts[0] == "namespaces" && len(parts) > 1 {
		r.namespace = parts[1]
		if len(parts) > 2 && parts[2] != "status" && parts[2] != "finalize" {
			parts = parts[2:]
		}
	}
	padded := append(slices.Clone(parts), "", "")
	r.resource, r.name, r.subresource = padded[0], padded[1], padded[2]
	switch {
	case !labelPattern().MatchString(r.resource), r.subresource != "" && !labelPattern().MatchString(r.subresource),
		r.namespace != "" && !labelPattern().MatchString(r.namespace), r.group != "" && !subdomainPattern().MatchString(r.group):
		return errors.New("the path's group, namespace or resource is not a name that Kubernetes allows")
	case r.subresource != "proxy" && (len(parts) > 3 || strings.HasSuffix(r.path, "/")), r.verb == "watch" && r.subresource != "":
		return errors.New("the path goes on after its resource")
	case r.isStream():
		// Over WebSocket these are a GET, which Kubernetes 1.34 allows with get.
		r.verb = "create"
	case r.name == "" && r.verb == "delete":
		r.verb = "deletecollection"
	case r.name == "" && r.verb == "get":
		return r.readListOptions()
	}
	return nil
}

// isStream reports whether the request is for exec, attach or port-forward.
func (a attributes) isStream() bool {
	return a.group == "" && a.resource == "pods" && slices.Contains([]string{"exec", "attach", "portforward"}, a.subresource)
}

// readListOptions tells a list from a watch, and finds the one name that either may be limited to.
func (r *request) readListOptions() (err error) {
	if len(r.query["watch"]) > 1 || len(r.query["fieldSelector"]) > 1 {
		return errors.New("the query repeats watch or fieldSelector")
	}
	// To the server every other value means true, even "no" and "".
	if value := r.query.Get("watch"); !r.query.Has("watch") || value == "0" || strings.EqualFold(value, "false") {
		r.verb = "list"
		r.query.Del("watch")
	} else {
		r.verb = "watch"
		r.query.Set("watch", "true")
	}
	r.name, err = selectedName(r.query.Get("fieldSelector"))
	return err
}

// selectedName returns the name that a field selector requires, or "". Like the server, it takes the first in order of
// several: nothing has two names, so any of them bounds the result.
func selectedName(selector string) (string, error) {
	var names []string
	terms := splitTerms(selector)
	slices.Sort(terms)
	for _, term := range terms {
		if term == "" {
			continue
		}
		field, value, found := strings.Cut(term, "=")
		if !strings.HasSuffix(field, "!") {
			value = strings.TrimPrefix(value, "=")
		}
		// A value escapes these three characters, and no other.
		if !found || strings.ContainsAny(strings.NewReplacer(`\\`, "", `\,`, "", `\=`, "").Replace(value), `\,=`) {
			return "", fmt.Errorf("%.80q in fieldSelector is not FIELD=VALUE or FIELD!=VALUE", term)
		}
		if field == "metadata.name" {
			names = append(names, strings.NewReplacer(`\\`, `\`, `\,`, ",", `\=`, "=").Replace(value))
		}
	}
	if len(names) == 0 || !isSegment(names[0]) {
		return "", nil
	}
	return names[0], nil
}

// splitTerms splits a selector at each comma that is not escaped.
func splitTerms(selector string) (terms []string) {
	start := 0
	for i := 0; i < len(selector); i++ {
		switch selector[i] {
		case '\\':
			i++
		case ',':
			terms, start = append(terms, selector[start:i]), i+1
		}
	}
	return append(terms, selector[start:])
}
