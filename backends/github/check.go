package github

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/backends"
)

const (
	installationsPerPage = 100
	maxInstallationPages = 20
	// Enough attempts and time for a revocation to wait out replicationWindow.
	checkRevokeAttempts = 5
	checkRevokeTimeout  = 30 * time.Second
)

// checker gathers the findings of one Check.
type checker struct {
	*backend
	findings []backends.Finding
	// samples holds one installed repository for each installation tried.
	samples map[int64]string
}

func (c *checker) report(action string, fatal bool, format string, args ...any) {
	c.findings = append(c.findings, backends.Finding{Action: action, Fatal: fatal, Message: fmt.Sprintf(format, args...)})
}

// Check implements backends.Checker.
func (b *backend) Check(ctx context.Context, actions []backends.Action) []backends.Finding {
	c := &checker{backend: b, samples: map[int64]string{}}
	if err := c.run(ctx, actions); err != nil {
		c.report("", true, "%v", err)
	}
	return c.findings
}

func (c *checker) run(ctx context.Context, actions []backends.Action) error {
	needed, err := neededPermissions(actions)
	if err != nil {
		return err
	}
	var app struct {
		Permissions permissions `json:"permissions"`
	}
	if err := c.read(ctx, "/app", &app); err != nil {
		return err
	}
	if drift := c.clockDrift(); drift.Abs() > driftTolerance {
		c.report("", false, "GitHub's clock and ours differ by %v; "+
			"the backend corrects for that, but check this host's time service", drift.Abs().Round(time.Second))
	}
	if unneeded := app.Permissions.beyond(needed); len(unneeded) > 0 {
		c.report("", false, "the app holds permissions that no action needs (%v); "+
			"remove them, so that its key is worth less", unneeded)
	}
	installed, err := c.listInstallations(ctx)
	if err != nil {
		return err
	}
	for _, action := range actions {
		g, _ := grantOf(action) // neededPermissions has refused any other.
		if err := c.checkAction(ctx, action.Name, g, app.Permissions, installed); err != nil {
			c.report(action.Name, true, "%v", err)
		}
	}
	return nil
}

func (c *checker) read(ctx context.Context, path string, into any) error {
	r, err := c.asApp(ctx, http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	if r.status != http.StatusOK {
		return fmt.Errorf("%w; check app_id, and that api_url ends in /api/v3 for Enterprise Server",
			r.unexpected("show "+path))
	}
	return r.decode(into)
}

func (c *checker) listInstallations(ctx context.Context) ([]installation, error) {
	var all []installation
	for n := 1; n <= maxInstallationPages; n++ {
		var page []installation
		path := fmt.Sprintf("/app/installations?per_page=%d&page=%d", installationsPerPage, n)
		if err := c.read(ctx, path, &page); err != nil {
			return nil, err
		}
		all = append(all, page...)
		if len(all) == 0 {
			return nil, errors.New("the app is not installed anywhere; " +
				"install it from its settings page, on the repositories that agents may reach")
		}
		if len(page) < installationsPerPage {
			return all, nil
		}
	}
	c.report("", false, "only the app's first %d installations were checked", len(all))
	return all, nil
}

// checkAction checks one action. It reports warnings as findings, and returns an error if the action could not work at
// all.
func (c *checker) checkAction(ctx context.Context, name string, g *grant, held permissions, installed []installation) error {
	if lacking := permissions(g.Permissions).beyond(held); len(lacking) > 0 {
		return fmt.Errorf("the app lacks %v; check the spelling, or add it on the app's settings page", lacking)
	}
	for _, permission := range slices.Sorted(maps.Keys(g.Permissions)) {
		if permission == "members" || strings.Contains(permission, "organization") ||
			strings.HasPrefix(permission, "enterprise_") {
			c.report(name, false, "%s covers the whole account, so the grant's repositories do not narrow it", permission)
		}
	}
	if s, err := g.scope(nil); err == nil {
		return c.mintAndRevoke(ctx, s)
	}
	// The repositories depend on arguments, so try one that the app is installed on.
	owner := ""
	for _, template := range g.templates {
		owner = cmp.Or(owner, fixedOwner(template)) // Compile has checked that they agree.
	}
	var usable []installation
	for _, i := range installed {
		// An enterprise's installation has no login, and no repositories.
		if i.owner() == "" || owner != "" && i.owner() != owner {
			continue
		}
		if err := i.allows(g.Permissions); err != nil {
			c.report(name, false, "%v", err)
		} else {
			usable = append(usable, i)
		}
	}
	if len(usable) == 0 {
		return fmt.Errorf("no installation can serve %s; install the app there, with %v",
			strings.Join(g.Repositories, ", "), permissions(g.Permissions))
	}
	for _, i := range usable {
		repository, err := c.sampleRepository(ctx, i.ID)
		if err != nil {
			return err
		}
		if repository != "" {
			return c.mintAndRevoke(ctx, scope{Repositories: []string{repository}, Permissions: g.Permissions})
		}
	}
	return errors.New("the app is installed on no repository; add some to its installation")
}

// sampleRepository returns one of an installation's repositories, if it has any. Only a
// token can list them, so this mints the one token that names no repository. It
// can read nothing but metadata, never leaves the process, and is revoked at once.
func (c *checker) sampleRepository(ctx context.Context, id int64) (name string, err error) {
	if name, tried := c.samples[id]; tried {
		return name, nil
	}
	r, err := c.requestToken(ctx, id, scope{Permissions: permissions{"metadata": "read"}})
	if err != nil {
		return "", err
	}
	if r.status != http.StatusCreated {
		return "", r.unexpected("mint a token that lists repositories")
	}
	h, err := c.newHandle(r, id)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, c.discard(ctx, h)) }()
	if err := c.awaitReplication(ctx, h); err != nil {
		return "", err
	}
	if r, err = c.probe(ctx, h); err != nil {
		return "", err
	}
	if r.status != http.StatusOK {
		return "", r.unexpected("list the installation's repositories")
	}
	var list repositoryList
	if err := r.decode(&list); err != nil {
		return "", err
	}
	if names := list.names(); len(names) > 0 {
		name = names[0]
	}
	c.samples[id] = name
	return name, nil
}

func (c *checker) mintAndRevoke(ctx context.Context, s scope) error {
	rendered, err := json.Marshal(s)
	if err != nil {
		return err
	}
	var h handle
	_, err = c.Issue(ctx, backends.Request{Grant: rendered, Record: func(_ context.Context, stored []byte) error {
		return json.Unmarshal(stored, &h)
	}})
	if h.Token == "" {
		return err
	}
	return errors.Join(err, c.discard(ctx, h))
}

// discard revokes a token that the check minted. It retries here, because there is no lease for the issuer to retry.
func (c *checker) discard(ctx context.Context, h handle) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), checkRevokeTimeout)
	defer cancel()
	for attempt := 1; ; attempt++ {
		_, err := c.revoke(ctx, h)
		if err == nil {
			return nil
		}
		retry, later := errors.AsType[*backends.RetryError](err)
		if !later || !retry.Expected || attempt == checkRevokeAttempts || c.pause(ctx, retry.At.Sub(c.env.Now())) != nil {
			return fmt.Errorf("the check's token, which nobody holds, was not revoked and lapses at %s: %w",
				h.ValidUntil.UTC().Format(time.RFC3339), err)
		}
	}
}
