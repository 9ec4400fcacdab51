package clienttest

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
)

const apiSecret = "secret-of-the-upstream" //nolint:gosec // For tests.

// startAPI starts the gateway's upstream, and returns its URL.
func startAPI(t testing.TB) string {
	routes := http.NewServeMux()
	// The OpenAI SDKs can read this.
	routes.HandleFunc("GET /v1/models", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Link", fmt.Sprintf(`<http://%s/v1/models/small>; rel="first"`, r.Host))
		_, _ = io.WriteString(w, `{"object":"list","data":[{"id":"small"}]}`)
	})
	routes.HandleFunc("GET /v1/models/{id}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		_, _ = io.WriteString(w, "model "+r.PathValue("id")) //nolint:gosec // Plain text, for a test.
	})
	routes.HandleFunc("POST /v1/echo", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // The test sees what is missing.
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(body) //nolint:gosec // JSON, for a test.
	})
	routes.HandleFunc("/v1/redirect/{status}", func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(r.PathValue("status")) // A bad one panics, which the test sees.
		to := r.URL.Query().Get("to")
		if to == "" {
			to = "http://" + r.Host + "/v1/models/small"
		}
		w.Header().Set("Location", to)
		w.WriteHeader(status)
	})
	// It never ends, so whoever reads its first line was not made to wait for the rest.
	routes.HandleFunc("GET /v1/events", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		_, _ = io.WriteString(w, "first\n")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	return serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+apiSecret {
			http.Error(w, "not the API's secret", http.StatusUnauthorized)
			return
		}
		routes.ServeHTTP(w, r)
	})
}

func startBystander(t testing.TB) string {
	var requests atomic.Int64
	return serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/count" {
			requests.Add(1)
		}
		_, _ = fmt.Fprint(w, requests.Load())
	})
}

func serve(t testing.TB, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}
