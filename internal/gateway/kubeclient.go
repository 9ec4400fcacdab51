package gateway

import (
	"net/http"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/gateway/kubernetes"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/refusal"
)

// This file is what the server must do for clients of Kubernetes outside a gateway's handler.

// RefuseForKubernetes answers a request that is turned away before it reaches a gateway, if its token is a Kubernetes
// lease's. It reports whether it has.
func RefuseForKubernetes(w http.ResponseWriter, r *http.Request, status int, why *refusal.Error) bool {
	if _, token := credentials(r); !strings.HasPrefix(token, kubernetesPrefix) {
		return false
	}
	w.Header().Set(protocol.RefusalHeader, string(why.Reason))
	kubernetes.WriteRefusal(w, status, string(why.Reason), why.Message)
	return true
}
