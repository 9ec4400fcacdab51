package kubernetes_test

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

var inShop = client.Args{"ns": "shop"}

func (w *world) testKubectl(t *testing.T) {
	look := w.lease(t, "look", inShop)
	look.sh(0, "kubectl get pods", "web", "Running")
	look.sh(0, "kubectl describe pod web", "Namespace:", "shop", "Events:")
	look.sh(0, "kubectl logs web", "line 1")
	look.sh(0, "kubectl version", "Server Version: v1.34")
	look.sh(0, "kubectl explain deployments.spec.replicas", "Number of desired pods")
	look.sh(0, "kubectl get --raw /api/v1/namespaces/shop/pods/web", `"kind":"Pod"`)
	look.send("GET /apis", "", "Accept", "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList").is(t, 200, "", "APIGroupDiscoveryList")
	look.send("GET /version/", "").is(t, 200, "", "gitVersion")
	moved := look.send("GET /openapi/v3/apis/apps/v1?hash=stale", "").is(t, 301, "")
	if to := moved.header.Get("Location"); !strings.HasPrefix(to, "/gateway/k8s/openapi/v3/apis/apps/v1?hash=") {
		t.Errorf("the redirect leads to %s", to)
	}

	deploy := w.lease(t, "deploy", nil)
	expect.OK(t, os.WriteFile(filepath.Join(deploy.dir, "api.json"), []byte(strings.Replace(deployment, "NAME", "api", 1)), 0o600))
	deploy.sh(0, "kubectl apply -f api.json; sed s/'\"image\": \"app\"'/'\"image\": \"new\"'/ api.json | kubectl apply -f -", "created", "configured")
	deploy.sh(0, "kubectl rollout restart deployment/api; kubectl scale deployment/api --replicas 0", "restarted", "scaled")
	w.cluster.API(t, http.MethodPatch, "/apis/apps/v1/namespaces/shop/deployments/api/status", `{"status": {"observedGeneration": 3}}`)
	deploy.sh(0, "kubectl rollout status deployment/api", "successfully rolled out")
	deploy.sh(0, "sed s/replicas/replikas/ api.json | kubectl apply --validate=warn -f -", "Warning: unknown field")
	deploy.sh(0, "kubectl delete -f api.json", "deleted")

	debug := w.lease(t, "debug", nil)
	for _, webSockets := range []string{"true", "false"} {
		kubectl := "KUBECTL_REMOTE_COMMAND_WEBSOCKETS=" + webSockets + " kubectl "
		debug.sh(0, "echo hello | "+kubectl+"exec -i web -- tr a-z A-Z", "HELLO")
		debug.sh(7, kubectl+"exec web -- sh -c 'echo oh >&2; exit 7'", "oh")
		debug.sh(0, "head -c 3000000 /dev/urandom >big; "+kubectl+"cp big web:copy; "+kubectl+"cp web:copy back; cmp big back")
	}
	// kubectl would have hidden a failure of WebSocket by falling back.
	if out := debug.sh(0, "kubectl -v6 exec web -- true", `verb="GET"`, "101 Switching Protocols"); strings.Contains(out, `verb="POST"`) {
		t.Errorf("kubectl fell back to SPDY:\n%s", out)
	}
}

func (w *world) testRefusals(t *testing.T) {
	look := w.lease(t, "look", inShop)
	look.sh(1, "kubectl get pods -A", "(Forbidden): list pods at the cluster scope", "it is for namespace shop")
	look.sh(1, "kubectl get secret db", "(Forbidden): get secrets db in namespace shop", "allows only: get, list, watch on pods")
	look.sh(1, "kubectl exec web -- true", "create pods/exec web in namespace shop: This lease of look does not allow that")
	look.sh(1, "kubectl port-forward web :80", "create pods/portforward web in namespace shop: This lease of look does not allow that")
	look.sh(1, "kubectl get pods --as admin --cache-dir new", "leave out --as")
	look.send("GET /metrics", "").is(t, 403, "outside_grant", `"kind":"Status"`)
	look.send("GET /api/v1/namespaces/shop/pods", "{}").is(t, 403, "outside_grant", "takes no body")

	twice := w.lease(t, "twice", nil)
	twice.sh(0, "kubectl get pod web; kubectl get pod web")
	twice.sh(1, "kubectl get pod web", "(Forbidden)", "all the requests that it allows (2)")

	servertest.Release(t, look.Lease)
	for _, cache := range []string{"", " --cache-dir cold"} {
		if out := look.sh(1, "kubectl get pods"+cache, "lease has ended; ask for a new one"); strings.Contains(out, look.Token.Reveal()) {
			t.Error("the error holds the token")
		}
	}

	stale := w.leaseAt(t, servertest.Start(t, w.options(t, catalogue, "an-expired-token")), "look", inShop)
	stale.sh(1, "kubectl get pods", "The cluster refused the gateway's own token")
}

var configMaps = schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}

func (h *holder) restConfig() *rest.Config {
	config, err := clientcmd.BuildConfigFromFlags("", h.kubeconfig)
	expect.OK(h.t, err)
	return config
}

func (w *world) testClientGo(t *testing.T) {
	ctx, deploy := t.Context(), w.lease(t, "deploy", nil)
	api := dynamic.NewForConfigOrDie(deploy.restConfig()).Resource(configMaps)
	listed, err := api.Namespace("shop").List(ctx, metav1.ListOptions{})
	expect.OK(t, err)
	watch, err := api.Namespace("shop").Watch(ctx, metav1.ListOptions{ResourceVersion: "0", FieldSelector: "metadata.name=made"})
	expect.OK(t, err)
	defer watch.Stop()
	made := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "ConfigMap", "metadata": map[string]any{"name": "made"}}}
	_, err = api.Namespace("shop").Apply(ctx, "made", made, metav1.ApplyOptions{FieldManager: "test"})
	expect.OK(t, err)
	if event := <-watch.ResultChan(); event.Type != "ADDED" || listed.GetKind() != "ConfigMapList" {
		t.Errorf("got %v after a %s", event, listed.GetKind())
	}

	// Typed clients watch in protobuf, and an event must not wait for the next.
	httpClient, err := rest.HTTPClientFor(deploy.restConfig())
	expect.OK(t, err)
	req, err := http.NewRequestWithContext(ctx, http.MethodGet,
		deploy.Connection["server"]+"/api/v1/namespaces/shop/configmaps?watch=1&resourceVersion=0&fieldSelector=metadata.name%3Dmade", nil)
	expect.OK(t, err)
	req.Header.Set("Accept", runtime.ContentTypeProtobuf)
	resp, err := httpClient.Do(req) //nolint:gosec // The test's own server.
	expect.OK(t, err)
	defer resp.Body.Close()
	frame, event := make([]byte, 1<<16), metav1.WatchEvent{}
	n, err := protobuf.LengthDelimitedFramer.NewFrameReader(io.NopCloser(resp.Body)).Read(frame)
	expect.OK(t, err)
	if err := event.Unmarshal(frame[:n]); err != nil || event.Type != "ADDED" {
		t.Errorf("got %v and %v", event.Type, err)
	}

	if _, err = api.Namespace("blog").Create(ctx, made, metav1.CreateOptions{}); !apierrors.IsForbidden(err) || !apierrors.HasStatusCause(err, "outside_grant") {
		t.Errorf("got %#v, want Forbidden", err)
	}
	expect.OK(t, api.Namespace("shop").Delete(ctx, "made", metav1.DeleteOptions{}))
	servertest.Release(t, deploy.Lease)
	for range watch.ResultChan() { // It closes.
	}
	if _, err = api.Namespace("shop").List(ctx, metav1.ListOptions{}); !apierrors.IsUnauthorized(err) {
		t.Errorf("got %#v, want Unauthorized", err)
	}
}

// The gateway's account may create these objects, for another action.
func (w *world) testEditing(t *testing.T) {
	const in, apply = "/api/v1/namespaces/shop", "application/apply-patch+yaml"
	configMap := func(name string) string {
		return `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "` + name + `"}, "data": {"a": "edited"}}`
	}
	edit := w.lease(t, "edit", nil)
	w.cluster.API(t, http.MethodPost, in+"/configmaps", `{"metadata": {"name": "there"}}`)
	edit.sh(0, "echo '"+configMap("there")+"' | kubectl apply --server-side -f -; kubectl get configmap there -o yaml", "a: edited")
	edit.sh(1, "echo '"+configMap("absent")+"' | kubectl apply --server-side -f -", "(Forbidden)", "takes the verb create")
	edit.send("PATCH "+in+"/configmaps/absent?fieldManager=a", configMap("absent"), "Content-Type", "Application/Apply-Patch+YAML; charset=utf-8").is(t, 403, "outside_grant")
	edit.send("PATCH "+in+"/configmaps/absent?fieldManager=a", "kind: ConfigMap", "Content-Type", apply).is(t, 403, "outside_grant", "send it as JSON")
	edit.sh(1, "kubectl get configmap absent", "NotFound")

	const service = `{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "front"}, "spec": {"type": "ExternalName", "externalName": "a.example.com"}}`
	edit.send("PUT "+in+"/services/front", service).is(t, 403, "outside_grant", "takes the verb create")
	w.lease(t, "deploy", nil).send("PUT "+in+"/services/front", service).is(t, 201, "")
	edit.send("PUT "+in+"/services/front", strings.Replace(service, "a.example", "b.example", 1)).is(t, 200, "", "b.example")

	// With a uid, as the gateway sends them, neither request creates an object that has gone since the dry run.
	withUID := strings.NewReplacer(`"name": "absent"`, `"name": "absent", "uid": "1"`, `"name": "front"`, `"name": "absent", "uid": "1"`)
	admin := func(line, body string, headers ...string) answer {
		return send(t, w.cluster.Client, w.cluster.URL, w.cluster.Token, line, withUID.Replace(body), headers...)
	}
	admin("PATCH "+in+"/configmaps/absent?fieldManager=a", configMap("absent"), "Content-Type", apply).is(t, 409, "")
	admin("PUT "+in+"/services/absent", service).is(t, 409, "")
}

// The server answers an update of a missing object with 404, unless it would create it.
func (w *world) testWhatAnUpdateCreates(t *testing.T) {
	site := servertest.Start(t, w.options(t, catalogue+`  - {name: update, backend: k8s, grant: {kubernetes: [{verbs: [update], groups: ["*"], namespaces: ["*"],
      resources: ["*", roles, rolebindings, clusterroles, clusterrolebindings, certificatesigningrequests,
        mutatingwebhookconfigurations, validatingwebhookconfigurations,
        validatingadmissionpolicies, validatingadmissionpolicybindings, apiservices]}]}}`, w.cluster.Token))
	update, tried := w.leaseAt(t, site, "update", nil), 0
	for line := range strings.Lines(update.sh(0, "kubectl api-resources --verbs update --no-headers")) {
		fields := strings.Fields(line)
		resource, version, namespaced, kind := fields[0], fields[len(fields)-3], fields[len(fields)-2], fields[len(fields)-1]
		path := "/apis/" + version
		if version == "v1" {
			path = "/api/v1"
		}
		if namespaced == "true" {
			path += "/namespaces/shop"
		}
		request, body := "PUT "+path+"/"+resource+"/missing?dryRun=All", `{"apiVersion": "`+version+`", "kind": "`+kind+`", "metadata": {"name": "missing"}}`
		creates := send(t, w.cluster.Client, w.cluster.URL, w.cluster.Token, request, body).status != http.StatusNotFound
		// Only for such a resource does the gateway insist on JSON.
		if guarded := update.send(request, body, "Content-Type", "application/yaml").reason != ""; guarded != creates {
			t.Errorf("%s: an update creates it: %v; the gateway guards it: %v", resource, creates, guarded)
		}
		tried++
	}
	if tried < 40 {
		t.Errorf("discovery gave only %d resources", tried)
	}
}

// A service's status has the update strategy of the service, so an apply to it creates one that is missing.
func (w *world) testStatusCreatesNothing(t *testing.T) {
	const action = `  - {name: status, backend: k8s, grant: {kubernetes: [{verbs: [patch, update], resources: [services/status], namespaces: [blog]}]}}`
	const path, apply = "/api/v1/namespaces/blog/services/back/status?fieldManager=a", "application/apply-patch+yaml"
	const service = `{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "back"}, "spec": {"type": "ExternalName", "externalName": "a.example.com"}}`
	status := w.leaseAt(t, servertest.Start(t, w.options(t, catalogue+action, w.cluster.Token)), "status", nil)
	status.send("PUT "+path, service).is(t, 403, "outside_grant", "takes the verb create")
	status.send("PATCH "+path, service, "Content-Type", apply).is(t, 403, "outside_grant", "takes the verb create")
	w.cluster.API(t, http.MethodPost, "/api/v1/namespaces/blog/services", service)
	status.send("PATCH "+path, service, "Content-Type", apply).is(t, 200, "")
}

// Unless a client names a field manager, the server takes it from the user agent, and keeps it in the object.
func (w *world) testFieldManager(t *testing.T) {
	deploy := w.lease(t, "deploy", nil)
	deploy.send("POST /api/v1/namespaces/shop/configmaps", `{"metadata": {"name": "managed"}, "data": {"a": "b"}}`).is(t, 201, "", `"manager":"jit-issuer"`)
}
