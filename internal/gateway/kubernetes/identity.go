package kubernetes

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/refusal"
)

// The cluster's audit log gets the lease, the principal and the agent in two ways. They are always in the user agent.
// And where it may, the gateway's account impersonates itself, with them as extra fields of the user, which admission
// sees too. That changes no right, and needs none to become anyone else.

const (
	extraPrefix          = "jit-issuer-"
	serviceAccountPrefix = "system:serviceaccount:"
	// maxAnswer bounds a reply that the gateway reads for itself. An object in etcd has 1.5 MiB at most.
	maxAnswer = 4 << 20
)

var extraKeys = []string{"lease", "principal", "agent"}

// account is the user as which the cluster authenticates the gateway's secret.
type account struct {
	Username string              `json:"username"`
	Groups   []string            `json:"groups"`
	Extra    map[string][]string `json:"extra"`
}

// identify returns the headers that name a lease to the cluster. values are the lease, the principal and the agent.
func identify(ctx context.Context, send protocol.Sender, values ...string) (http.Header, error) {
	plain, impersonating := http.Header{}, http.Header{}
	// What comes before the slash is the default field manager, which the cluster keeps in each object that is written.
	userAgent := "jit-issuer/gateway"
	for i, key := range extraKeys {
		userAgent += " " + key + "=" + escapeValue(values[i])
		impersonating.Set("Impersonate-Extra-"+extraPrefix+key, escapeValue(values[i]))
	}
	plain.Set("User-Agent", userAgent)
	me, err := whoAmI(ctx, send, plain)
	if err != nil {
		return nil, err
	}
	isServiceAccount := strings.HasPrefix(me.Username, serviceAccountPrefix)
	// Another kind of user's extra fields would be lost, and some clusters' authorizers go by them.
	if me.Username == "" || !isServiceAccount && len(me.Extra) > 0 {
		return plain, nil
	}
	impersonating.Set("User-Agent", userAgent)
	impersonating.Set("Impersonate-User", me.Username)
	if !isServiceAccount { // The server adds a service account's groups, and system:authenticated, by itself.
		impersonating["Impersonate-Group"] = slices.DeleteFunc(me.Groups, func(group string) bool { return group == "system:authenticated" })
	}
	switch as, err := whoAmI(ctx, send, impersonating); {
	case err != nil:
		return nil, err
	case as.Username != me.Username:
		return plain, nil
	}
	return impersonating, nil
}

// escapeValue percent-encodes what could end a header, or pass for another field of the user agent.
func escapeValue(text string) string {
	var escaped strings.Builder
	for _, c := range []byte(text) {
		if c <= ' ' || c > '~' || c == '%' {
			fmt.Fprintf(&escaped, "%%%02X", c)
		} else {
			escaped.WriteByte(c)
		}
	}
	return escaped.String()
}

// whoAmI returns an account with no name if the cluster will not say, or refuses the headers' impersonation.
func whoAmI(ctx context.Context, send protocol.Sender, header http.Header) (account, error) {
	var review struct {
		Status struct {
			UserInfo account `json:"userInfo"`
		} `json:"status"`
	}
	_, err := queryCluster(ctx, send, protocol.Request{
		Method: http.MethodPost, Path: "/apis/authentication.k8s.io/v1/selfsubjectreviews", Header: header,
		Body: []byte(`{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}`),
	}, &review)
	return review.Status.UserInfo, err
}

// queryCluster makes a request of the gateway's own, in JSON. found is false if the cluster forbids it, or has no such path.
func queryCluster(ctx context.Context, send protocol.Sender, out protocol.Request, answer any) (found bool, err error) {
	header := http.Header{"Accept": {"application/json"}, "Content-Type": {"application/json"}}
	maps.Copy(header, out.Header)
	out.Header = header
	reply, err := send(ctx, out)
	if err != nil {
		return false, err
	}
	defer reply.Body.Close()
	switch reply.StatusCode {
	case http.StatusUnauthorized:
		return false, errAccountRefused()
	case http.StatusForbidden, http.StatusNotFound:
		return false, nil
	case http.StatusOK, http.StatusCreated:
		if json.UnmarshalRead(io.LimitReader(reply.Body, maxAnswer), answer) == nil {
			return true, nil
		}
	}
	return false, refusal.New(protocol.UpstreamFailed,
		"The upstream answered %s with status %d, and not as a working API server does.", out.Path, reply.StatusCode)
}

// errAccountRefused takes the place of the cluster's 401, which a client would blame on the lease.
func errAccountRefused() error {
	return refusal.New(protocol.UpstreamFailed, "The cluster refused the gateway's own token, which its operator must renew.")
}
