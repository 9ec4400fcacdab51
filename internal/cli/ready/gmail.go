package ready

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/secret"
)

const (
	gmailName       = "gmail"
	gmailSecretFile = "gmail-client-secret" //nolint:gosec // A file's name.
	gmailReadScope  = "https://www.googleapis.com/auth/gmail.readonly"
	gmailSendScope  = "https://www.googleapis.com/auth/gmail.send"
	googleIDSuffix  = ".apps.googleusercontent.com"
)

const gmailBackend = `  # Each person's own mailbox.
  - name: ` + gmailName + `
    type: gateway
    upstream: https://gmail.googleapis.com
    account:
      preset: google
      client_id: %q
      client_secret_file: ` + gmailSecretFile + `
      scopes: [%s]
`

// Google's SDKs for Go and Python add alt and prettyPrint to every request.
var gmailActions = []action{
	{name: "gmail.search",
		yaml: `    description: List mail threads, with a line of each. q is a Gmail search, such as "from:bob is:unread".
    labels: [untrusted, private] # anyone can send mail, and it is for its reader alone
    grant:
      method: GET
      path: /gmail/v1/users/me/threads
      free: [query.q, query.labelIds, query.maxResults, query.pageToken, query.alt, query.prettyPrint]
      repeat: [query.labelIds]
`},
	{name: "gmail.read", yaml: `    description: Read the messages of one mail thread.
    args:
      - {name: thread, type: string, pattern: "[0-9A-Za-z]+", description: The thread's id.}
    labels: [untrusted, private]
    grant:
      method: GET
      path: "/gmail/v1/users/me/threads/{thread}"
      free: [query.format, query.metadataHeaders, query.alt, query.prettyPrint]
      repeat: [query.metadataHeaders]
      readable_mail: true
`},
	{name: "gmail.send", sends: true, yaml: `    description: Send one mail of plain text.
    args:
      - {name: to, type: string, list: true, description: "All who get it, as addresses without names."}
    grant:
      method: POST
      path: /gmail/v1/users/me/messages/send
      mail: {recipients: ["{to}"]}
      free: [body.threadId, query.alt, query.prettyPrint]
      max_uses: 1
`},
}

type gmail struct{}

// InitFlags implements backends.Initializer.
func (gmail) InitFlags() []backends.InitFlag {
	return []backends.InitFlag{{
		Name: "gmail", Usage: "let the agent read your Gmail; `file` is the JSON of a Google OAuth client, or later its id",
	}}
}

// Init implements backends.Initializer.
func (gmail) Init(req backends.InitRequest) (s backends.Scaffold, err error) {
	backend, err := existing(req, gmailName)
	if err != nil {
		return s, err
	}
	s = scaffold(req, backend, gmailActions, nil)
	client := googleClient{ID: req.Values["gmail"]}
	if backend.Driver == nil || !strings.HasSuffix(client.ID, googleIDSuffix) {
		if client, err = readGoogleClient(req.Values["gmail"]); err != nil {
			return s, fmt.Errorf("--gmail: %w", err)
		}
		s.Secrets = map[string]secret.Value{gmailSecretFile: secret.New(client.Secret + "\n")}
	}
	scopes := gmailReadScope
	if req.Write {
		scopes += ", " + gmailSendScope
	}
	if backend.Driver != nil {
		s.Backends = fmt.Sprintf("  - {name: %s, account: {client_id: %q, scopes: [%s]}}\n", gmailName, client.ID, scopes)
		if req.Write && backend.Grant("gmail.send") == nil {
			s.ToDo = []string{connectStep(gmailName, "Connect your mailbox again, now also for sending")}
		}
		return s, nil
	}
	s.Backends = fmt.Sprintf(gmailBackend, client.ID, scopes)
	if address := callback(req, gmailName); !client.isDesktop && !slices.Contains(client.Redirects, address) {
		s.ToDo = []string{"In Google's console, add " + address + " to the client's redirect URIs."}
	}
	s.ToDo = append(s.ToDo, "Delete the file that you downloaded, which holds the client's secret.",
		connectStep(gmailName, "Connect your mailbox"))
	return s, nil
}

// googleClient is an OAuth client as Google's console downloads it.
type googleClient struct {
	ID        string   `json:"client_id"`
	Secret    string   `json:"client_secret"`
	Redirects []string `json:"redirect_uris"`
	// isDesktop marks a client that has no list of redirect addresses in the console, and takes those on loopback.
	isDesktop bool
}

func readGoogleClient(path string) (googleClient, error) {
	text, err := setting.File(path).Read()
	if err != nil {
		return googleClient{}, err
	}
	var file struct{ Web, Installed *googleClient }
	err = json.Unmarshal(text, &file)
	client := *cmp.Or(file.Web, file.Installed, &googleClient{})
	if err != nil || !plainWord().MatchString(client.ID) || !plainWord().MatchString(client.Secret) {
		return client, fmt.Errorf("%s is not an OAuth client with its id and secret; "+
			"in Google's console, create a client of the type Web application, and download its JSON", path)
	}
	client.isDesktop = file.Web == nil
	return client, nil
}
