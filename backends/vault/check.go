package vault

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
)

const (
	leavesConnection = "role %s leaves connections open after a revocation by Vault alone; " +
		"give it the revocation statements that `issuer setup vault` prints"
	// namesShown bounds a list of rights in a finding.
	namesShown = 5
)

// endsConnections matches the revocation statements of either engine that end connections.
var endsConnections = regexp.MustCompile(`(?i)pg_terminate_backend|\bKILL\b|\bend_connections\(`)

// report collects the findings about one role.
type report struct {
	action   string
	role     role
	findings []backends.Finding
	// backendWarnings are about the whole backend. Other roles may find the same, and each is shown once.
	backendWarnings []string
}

func (r *report) warn(format string, args ...any) {
	r.findings = append(r.findings, backends.Finding{Action: r.action, Message: fmt.Sprintf(format, args...)})
}

func (r *report) fail(format string, args ...any) {
	r.findings = append(r.findings, backends.Finding{Action: r.action, Fatal: true, Message: fmt.Sprintf(format, args...)})
}

func (r *report) failToUse(privilege, object string) {
	r.fail("logins of role %s cannot use %s on %s; check its spelling and what it depends on, "+
		"and apply `issuer setup vault`", r.role.name, strings.ToLower(privilege), object)
}

func (r *report) warnOfUse(privilege, table, cause string) {
	r.warn("a trial %s on %s by role %s failed with %s; if that is no passing lock, tools will fail too",
		strings.ToLower(privilege), table, r.role.name, cause)
}

// warnOfExcess names what a login can reach that its grant does not list.
func (r *report) warnOfExcess(excess []string) {
	if len(excess) > 0 {
		r.warn("logins of role %s have rights that the grant does not list (%s); REVOKE them, or list them",
			r.role.name, firstFew(excess))
	}
}

// warnOfUnsafe names the rights that no grant should bring.
func (r *report) warnOfUnsafe(unsafe []string) {
	if len(unsafe) > 0 {
		r.warn("logins of role %s have rights over the server, or whose effects can outlive a lease (%s); take them away",
			r.role.name, firstFew(unsafe))
	}
}

// firstFew lists the first few of the names in order, each once.
func firstFew(names []string) string {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > namesShown {
		names = append(names[:namesShown], fmt.Sprintf("and %d more", len(names)-namesShown))
	}
	return strings.Join(names, ", ")
}

func (r *report) warnOfTimeout(actual time.Duration) {
	if want := r.role.statementTimeout; want != 0 && (actual == 0 || actual >= want+time.Second) {
		r.warn("logins of role %s do not have its statement_timeout of %v; apply `issuer setup vault`", r.role.name, want)
	}
}

// Check looks at each role once, under the first action that uses it.
func (b *backend) Check(ctx context.Context, actions []backends.Action) (findings []backends.Finding) {
	var reported []string
	for _, r := range reportsFor(actions) {
		if err := b.checkRole(ctx, r); err != nil {
			r.fail("%v", err)
		}
		findings = append(findings, r.findings...)
		for _, message := range r.backendWarnings {
			if !slices.Contains(reported, message) {
				reported = append(reported, message)
				findings = append(findings, backends.Finding{Message: message})
			}
		}
	}
	return findings
}

// reportsFor returns an empty report for each role. Any of the actions that share a role may list its rights.
func reportsFor(actions []backends.Action) (reports []*report) {
	byRole := map[string]*report{}
	for _, action := range actions {
		for _, r := range rolesOf(action) {
			if byRole[r.name] == nil {
				byRole[r.name] = &report{action: action.Name, role: r}
				reports = append(reports, byRole[r.name])
			}
			merged := &byRole[r.name].role
			merged.statementTimeout = cmp.Or(merged.statementTimeout, r.statementTimeout)
			if len(merged.tables) == 0 {
				merged.tables, merged.privileges = r.tables, r.privileges
			}
		}
	}
	return reports
}

func (b *backend) checkRole(ctx context.Context, r *report) error {
	if err := b.mayRevoke(ctx, r.role.name); err != nil {
		return err
	}
	e, err := b.engineOf(ctx, r.role.name)
	switch {
	case err != nil:
		return err
	case e == engineOther:
		r.warn("could not tell whether role %s ends open connections, because the issuer does not know its engine; "+
			"test its revocation statements yourself", r.role.name)
		return nil
	case b.guard != nil:
		return b.tryRole(ctx, e, r)
	}
	path := b.config.Mount + "/roles/" + r.role.name
	reply, err := b.vault.Do(ctx, http.MethodGet, path, nil)
	switch {
	case err != nil:
		r.warn("could not tell whether role %s ends open connections; "+
			"set database on the backend, or let the issuer read %s (%v)", r.role.name, path, err)
	case !endsConnections.MatchString(fmt.Sprint(reply.Data["revocation_statements"])):
		r.warn(leavesConnection, r.role.name)
	}
	return nil
}
