package github

import (
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"maps"
	"net/url"

	"github.com/jitissuer/jit-issuer/backends"
)

const registration = `1. Open this link, with your organization in place of ORGANIZATION. It fills in the
   same settings as the manifest. Give the app a name that is not taken.

   %s/organizations/ORGANIZATION/settings/apps/new?%s

2. Set app_id to the new app's App ID.
3. Generate a private key, and save it as private_key_file, readable by the issuer alone.
4. Install the app, with "Only select repositories". No token reaches beyond them.
5. Run: issuer check

To register from the manifest instead of steps 1 to 3, put your organization into register.html,
open it in a browser, and press its button. GitHub then leads to an address that ends in ?code=CODE.
Within an hour, finish with this command. The id and pem in its reply are the App ID and the private key.

   gh api --hostname %s --method POST /app-manifests/CODE/conversions
`

// manifestForm is needed because GitHub takes a manifest only from a browser, as a form's field.
const manifestForm = `<!doctype html>
<title>Register the GitHub App</title>
<form method="post" action="%s/organizations/ORGANIZATION/settings/apps/new">
  <input type="hidden" name="manifest" value="%s">
  <button>Register the GitHub App</button>
</form>
`

// Setup implements backends.Guide. It gives the manifest of an app with the least
// permissions that the actions need, a form that submits it, and a link that registers the same app.
func (c *Config) Setup(actions []backends.Action) ([]backends.Step, error) {
	needed, err := neededPermissions(actions)
	if err != nil {
		return nil, err
	}
	const name = "jit-issuer"
	site := c.site().String()
	manifest, err := json.MarshalIndent(map[string]any{
		"name": name, "url": site, "public": false, "default_permissions": needed,
		// GitHub refuses a manifest without this. The code that it adds is worth the app's key, so it stays on GitHub.
		"redirect_url": site + "/settings/apps",
	}, "", "  ")
	if err != nil {
		return nil, err
	}
	query := url.Values{"name": {name}, "url": {site}, "public": {"false"}, "webhook_active": {"false"}}
	for permission, level := range needed {
		query.Set(permission, level)
	}
	return []backends.Step{
		{
			Name: "app-manifest.json", Title: "The GitHub App's manifest: private, with no webhook",
			Text: string(manifest) + "\n",
		},
		{
			Name: "register.txt", Title: "Register and install the app, as an owner of the organization",
			Text: fmt.Sprintf(registration, site, query.Encode(), c.site().Host),
		},
		{
			Name: "register.html", Title: "A form that gives GitHub the manifest, if you do not use the link",
			Text: fmt.Sprintf(manifestForm, site, html.EscapeString(string(manifest))),
		},
	}, nil
}

// neededPermissions returns the highest level of each permission that some action has.
func neededPermissions(actions []backends.Action) (permissions, error) {
	needed := permissions{"metadata": "read"}
	for _, action := range actions {
		g, ok := grantOf(action)
		if !ok {
			return nil, errors.New(action.Name + " is not an action of a github backend")
		}
		maps.Copy(needed, permissions(g.Permissions).beyond(needed))
	}
	return needed, nil
}

// grantOf returns an action's grant at GitHub. A gateway's action has one inside its own.
func grantOf(action backends.Action) (*grant, bool) {
	if outer, ok := action.Grant.(interface{ Inner() backends.Grant }); ok {
		action.Grant = outer.Inner()
	}
	g, ok := action.Grant.(*grant)
	return g, ok
}
