package cli

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/cli/adminclient"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/secret"
)

func newAdmin() *cobra.Command {
	cmd := commandGroup("admin", "See what agents hold, and revoke it",
		newSessions(), newLeases(), newRevoke(), newBlocks(), newUnblock(), newAdminAccounts(), newDisconnect(),
		newAudit(), newConsole(), newApprovals(),
		newDecision("approve", "Let one waiting call have its credential", "checked with alice"),
		newDecision("deny", "Refuse one waiting call; the agent is told the reason", "not to outside addresses"),
	)
	cmd.Long = `See what agents hold, and revoke it.

On the issuer's host, these commands sign in with the issuer's own keys and call
its listen address, so they work while the identity provider or a proxy is down.
On a laptop they also work between runs: they then serve the issuer themselves.
From elsewhere, sign in with issuer login --admin, or give --url and --token-file.`
	cmd.Example = `  issuer admin leases --state active
  issuer admin sessions --url https://issuer.example.com --token-file admin.jwt`
	addConfigFlag(cmd)
	flags := cmd.PersistentFlags()
	flags.String("url", "", "the issuer's address, when this is not its host")
	addRemoteAdminFlags(flags)
	addLoginFlag(cmd)
	flags.Bool("json", false, "print JSON")
	return cmd
}

// addRemoteAdminFlags adds the flags that adminClient reads beside --url.
func addRemoteAdminFlags(flags *pflag.FlagSet) {
	flags.String("token-file", "", "a file with a JWT from an admin provider, for --url")
	flags.String("ca-file", "", "the certificates to trust for --url, instead of the system's")
}

// checkNames refuses a --principal or --agent that is not written provider:subject, since it could match nothing.
func checkNames(cmd *cobra.Command) error {
	for _, name := range []string{"principal", "agent"} {
		if flag := cmd.Flag(name); flag != nil && flag.Value.String() != "" && !strings.Contains(flag.Value.String(), ":") {
			return fmt.Errorf("--%s %q lacks its provider; write provider:subject, as listed by: issuer admin sessions%s",
				name, flag.Value, nameAdvice(cmd, name))
		}
	}
	return nil
}

// adminClient returns a client for the issuer at --url, for the one that the config describes on this host, or else for
// the one that the person has signed in to as an admin.
func adminClient(cmd *cobra.Command) (*adminclient.Client, error) {
	text := func(flag string) string { return cmd.Flag(flag).Value.String() }
	url, tokenFile, caFile := text("url"), text("token-file"), text("ca-file")
	signedIn, err := adminsLogin(cmd, url)
	switch {
	case err != nil:
		return nil, err
	case signedIn != nil:
		return adminclient.SignedIn(signedIn.URL, setting.File(caFile), func() (secret.Value, error) {
			return signedIn.Token(cmd.Context())
		})
	case url != "" && tokenFile != "":
		return adminclient.Remote(url, setting.File(tokenFile), setting.File(caFile))
	case url != "" || tokenFile != "" || caFile != "":
		return nil, errors.New("give both --url and --token-file; on the issuer's host, give neither, nor --ca-file")
	}
	cfg, err := loadConfig(cmd)
	if err != nil {
		return nil, err
	}
	admin, err := adminclient.OnHost(cfg, server.KeysDir(cfg))
	if err != nil {
		return nil, err
	}
	return admin, serveUnlessRunning(cmd, cfg)
}

// nameAdvice asks the issuer which name the flag principal or agent may have meant. It returns a line to append to an
// error, or "" if the issuer cannot say.
func nameAdvice(cmd *cobra.Command, flag string) string {
	admin, err := adminClient(cmd)
	if err != nil {
		return ""
	}
	var page api.Sessions
	query := url.Values{flag: {cmd.Flag(flag).Value.String()}, "limit": {"1"}}
	if admin.Do(cmd.Context(), http.MethodGet, "/v1/admin/sessions", query, nil, &page) != nil || page.Warning == "" {
		return ""
	}
	return "\n" + printable.Line(page.Warning)
}
