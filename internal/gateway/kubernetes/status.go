package kubernetes

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/internal/printable"
)

// statusReasons are the reasons by which client-go tells errors apart.
var statusReasons = map[int]string{
	http.StatusBadRequest: "BadRequest", http.StatusUnauthorized: "Unauthorized", http.StatusForbidden: "Forbidden",
	http.StatusRequestEntityTooLarge: "RequestEntityTooLarge", http.StatusTooManyRequests: "TooManyRequests",
	http.StatusServiceUnavailable: "ServiceUnavailable",
}

// WriteRefusal answers with a Status object, whose one cause has the issuer's own reason.
func WriteRefusal(w http.ResponseWriter, status int, reason, message string) {
	type object = map[string]any
	message = printable.Line(message)
	details := object{"causes": []object{{"reason": reason}}}
	if seconds, err := strconv.Atoi(w.Header().Get("Retry-After")); err == nil {
		details["retryAfterSeconds"] = seconds
	}
	// When discovery fails, kubectl shows a warning but not the body. A grant never forbids discovery.
	if status != http.StatusForbidden {
		w.Header().Set("Warning", `299 - "`+strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(message)+`"`)
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.MarshalWrite(w, object{ // It fails only if the caller has gone.
		"apiVersion": "v1", "kind": "Status", "metadata": object{}, "status": "Failure",
		"code": status, "reason": cmp.Or(statusReasons[status], "InternalError"), "message": message, "details": details,
	}, json.Deterministic(true))
}
