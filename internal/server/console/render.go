package console

import (
	"bytes"
	"crypto/rand"
	"embed"
	"html/template"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

//go:embed templates static
var files embed.FS

// page is what a template is given.
type page struct {
	Title string
	// Section is the entry of the navigation that the page belongs to.
	Section string
	// Live makes the browser refresh the page for as long as it is visible.
	Live bool
	Data any

	// show and render fill in these, for the layout.
	ID  string // Random, and sent with each form. See oncePerForm.
	Now time.Time
	Who *person
	// Own is true on a principal's own pages, and Home is the first page of the side.
	Admin, Own bool
	Home       string
	// OtherSide is true if the navigation offers the other side.
	OtherSide bool
	// Waiting counts the requests for approval, and Revoking the leases that are being revoked.
	Waiting, Revoking int
	// status is the reply's, or zero for 200.
	status int
}

// parsePages joins each page to the layout and the shared parts, whose names start with "base".
func parsePages() (map[string]*template.Template, error) {
	base, err := template.New("base.html").Funcs(templateFuncs).ParseFS(files, "templates/base*.html")
	if err != nil {
		return nil, err
	}
	names, err := fs.Glob(files, "templates/*.html")
	pages := map[string]*template.Template{}
	for _, file := range names {
		name := strings.TrimSuffix(path.Base(file), ".html")
		if err == nil && !strings.HasPrefix(name, "base") {
			pages[name], err = template.Must(base.Clone()).ParseFS(files, file)
		}
	}
	return pages, err
}

// show renders a page, with the counts that its navigation needs.
func (c *console) show(v *visit, name string, p page) error {
	if v.who != nil && !v.own {
		waiting, err := c.waitingApprovals(v)
		if err == nil && v.isAdmin() {
			p.Revoking, err = c.Store.Read(v.r.Context()).CountLeases(store.LeaseFilter{States: []store.State{store.Revoking}})
		}
		if err != nil {
			return err
		}
		p.Waiting = len(waiting)
	}
	return c.render(v, name, p)
}

func (c *console) render(v *visit, name string, p page) error {
	p.ID, p.Now, p.Who, p.Admin = rand.Text(), v.now, v.who, v.who != nil && v.isAdmin()
	p.Own, p.Home, p.OtherSide = v.own, v.home(), c.offersOtherSide(v)
	pages, err := c.pages()
	if err != nil {
		return err
	}
	var body bytes.Buffer
	if err := pages[name].Execute(&body, p); err != nil {
		return err
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.w.WriteHeader(max(p.status, http.StatusOK))
	_, _ = body.WriteTo(v.w) // The visitor has gone.
	return nil
}

// errorPage is a message, and the address of the form to go back to, if any.
type errorPage struct{ Message, Form string }

// fail shows an error page. A refusal's message is shown; any other error goes to the log, and the visitor sees a
// general one.
func (c *console) fail(v *visit, err error) {
	refused := refusal.Of(err)
	if refused == nil {
		if v.r.Context().Err() == nil {
			c.Log.Error("the console cannot answer", "path", v.r.URL.Path, "error", err)
		}
		refused = refusal.New(refusal.Unavailable, "The issuer could not finish this. Its log has the cause; try again.")
	}
	status := statusOf(refused.Reason)
	p := page{Title: errorTitles[status], status: status, Data: errorPage{Message: refused.Message}}
	if err := c.render(v, "error", p); err != nil {
		http.Error(v.w, p.Title, p.status)
	}
}

func statusOf(reason refusal.Reason) int {
	switch reason {
	case refusal.InvalidToken:
		return http.StatusUnauthorized
	case refusal.Forbidden:
		return http.StatusForbidden
	case refusal.NotFound:
		return http.StatusNotFound
	case refusal.AlreadyDecided:
		return http.StatusConflict
	case refusal.Unavailable, refusal.ProviderUnavailable:
		return http.StatusServiceUnavailable
	}
	return http.StatusBadRequest
}

// errorTitles has the title of an error page for each result of statusOf.
var errorTitles = map[int]string{
	http.StatusUnauthorized:       "Not signed in",
	http.StatusForbidden:          "Not allowed",
	http.StatusNotFound:           "Not found",
	http.StatusConflict:           "Too late",
	http.StatusServiceUnavailable: "Unavailable",
	http.StatusBadRequest:         "That did not work",
}

func serveStatic(v *visit) error {
	v.w.Header().Set("Cache-Control", "max-age=300")
	http.ServeFileFS(v.w, v.r, files, "static/"+chi.URLParam(v.r, "name")) //nolint:gosec // Only the embedded files can be reached.
	return nil
}

// cutPage takes records that were read with a limit of size+1. It returns the first size of them, and the URL of the
// next page if there is one.
func cutPage[T any](v *visit, records []T, size int, cursor func(T) string) (cut []T, older string) {
	if len(records) <= size {
		return records, ""
	}
	return records[:size], v.urlWith("before", cursor(records[size-1]))
}
