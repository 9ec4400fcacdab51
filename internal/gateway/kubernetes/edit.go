package kubernetes

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/refusal"
)

// Server-side apply creates an object that does not exist, and so does an update of some resources. The API server
// then checks create as well, but against the gateway's account, which may have it for another action. So for a lease
// without create, the body is tied to the uid of the object that exists. The server refuses it if that is gone.

// createdByUpdate has the resources of Kubernetes that a PUT can create, by group. So can a PUT or an apply to their
// subresources.
var createdByUpdate = map[string][]string{
	"":                    {"endpoints", "events", "limitranges", "services"},
	"coordination.k8s.io": {"leases", "leasecandidates"},
	"events.k8s.io":       {"events"},
	"node.k8s.io":         {"runtimeclasses"},
	rbacGroup:             {"roles", "rolebindings", "clusterroles", "clusterrolebindings"},
}

// objectEdit is the body of a request that may change an object, and not create it.
type objectEdit struct {
	object, metadata map[string]jsontext.Value
}

// editOnly returns nil if the request cannot create an object, or the lease may.
func (s *Scope) editOnly(r *request, out protocol.Request) (*objectEdit, error) {
	kind, _, _ := strings.Cut(out.Header.Get("Content-Type"), ";")
	updateCreates := r.subresource != "proxy" && slices.Contains(createdByUpdate[r.group], r.resource)
	applies := r.verb == "patch" && (r.subresource == "" || updateCreates) && strings.HasPrefix(kind, "application/apply-patch")
	replaces := r.verb == "update" && updateCreates
	creation := r.attributes
	creation.verb = "create"
	if !applies && !replaces || s.decide(creation) == nil {
		return nil, nil //nolint:nilnil // There is nothing to do.
	}
	var edit objectEdit
	isJSON := kind == "application/json" || kind == "application/apply-patch+yaml"
	if !isJSON || json.Unmarshal(out.Body, &edit.object) != nil ||
		json.Unmarshal(edit.object["metadata"], &edit.metadata) != nil || edit.metadata == nil {
		return nil, errors.New("this could create the object, and the lease lacks create; " +
			"to change one that exists, send it as JSON, with its metadata")
	}
	return &edit, nil
}

// send learns the object's uid from a dry run, which needs no further right, and then sends the request itself.
func (e *objectEdit) send(call *protocol.Call, r *request, out protocol.Request) (_ *http.Response, err error) {
	dryRun, query := out, maps.Clone(r.query)
	query.Set("dryRun", "All")
	dryRun.Query, dryRun.Header = query.Encode(), out.Header.Clone()
	dryRun.Header.Set("Accept", "application/json")
	reply, err := call.Send(dryRun)
	if err != nil || reply.StatusCode >= http.StatusMultipleChoices {
		return reply, err
	}
	defer reply.Body.Close()
	if reply.StatusCode == http.StatusCreated {
		call.Result([]string{call.Summary + ": refused, as it would have created the object"})
		return nil, call.Outside(errors.New("the object does not exist, and creating it takes the verb create"))
	}
	var found struct {
		Metadata struct {
			UID string `json:"uid"`
		} `json:"metadata"`
	}
	if json.UnmarshalRead(io.LimitReader(reply.Body, maxAnswer), &found) != nil || found.Metadata.UID == "" {
		return nil, refusal.New(protocol.UpstreamFailed, "The cluster's dry run of the request named no object.")
	}
	// None of these fails, since all of it came from JSON.
	e.metadata["uid"], _ = json.Marshal(found.Metadata.UID)
	e.object["metadata"], _ = json.Marshal(e.metadata)
	out.Body, _ = json.Marshal(e.object)
	return call.Send(out)
}
