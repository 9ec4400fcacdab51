package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/internal/harness/login"
	"github.com/jitissuer/jit-issuer/tokens"
)

// A command uses a login only if nothing else says who the person is: no config file, and no flag for an identity.

// addLoginFlag gives --login to a command that has --config, and to those under it.
func addLoginFlag(cmd *cobra.Command) {
	cmd.PersistentFlags().Bool("login", false, "use the login that issuer login made, though there is a config file")
	cmd.MarkFlagsMutuallyExclusive("login", "config")
}

func wantsLogin(cmd *cobra.Command) bool {
	wanted, _ := cmd.Flags().GetBool("login") // A command without the flag wants none.
	return wanted
}

// principalsLogin returns the login for run, mcp or exec, or nil if they are to use none. url is the issuer that was
// named, if any.
func principalsLogin(cmd *cobra.Command, hasConfig bool, url string) (*login.Login, error) {
	return chooseLogin(cmd, tokens.Principal, hasConfig, url, "principal-token-file", "principal", "group", "claim")
}

// adminsLogin is principalsLogin for the admin commands. With --url they read no config file.
func adminsLogin(cmd *cobra.Command, url string) (*login.Login, error) {
	hasConfig := url == "" && hasConfig(cmd)
	signedIn, err := chooseLogin(cmd, tokens.Admin, hasConfig, url, "token-file")
	if signedIn != nil || err != nil || hasConfig || url != "" || cmd.Flag("token-file").Changed {
		return signedIn, err
	}
	if principal, _ := login.UsersStore().Load(tokens.Principal); principal != nil { // It only makes the error better.
		return nil, fmt.Errorf("your login is for agents, and is never an admin's; run: issuer login --admin %s",
			principal.URL)
	}
	return nil, nil
}

func chooseLogin(
	cmd *cobra.Command, role tokens.Role, hasConfig bool, url string, identityFlags ...string,
) (*login.Login, error) {
	wanted := wantsLogin(cmd)
	for _, name := range identityFlags {
		if !cmd.Flags().Changed(name) {
			continue
		}
		if wanted {
			return nil, fmt.Errorf("--login and --%s both say who you are; keep one", name)
		}
		return nil, nil
	}
	if hasConfig && !wanted {
		return nil, nil
	}
	signedIn, err := login.UsersStore().Load(role)
	switch {
	case err != nil:
		return nil, err
	case signedIn == nil && wanted && role == tokens.Admin:
		return nil, errors.New("you are not signed in as an admin; run: issuer login --admin URL")
	case signedIn == nil && wanted:
		return nil, errors.New("you are not signed in; run: issuer login URL")
	case signedIn != nil && url != "" && strings.TrimRight(url, "/") != signedIn.URL:
		return nil, fmt.Errorf("your login is for %s, and is not sent to %s; name that issuer, or give --%s",
			signedIn.URL, url, identityFlags[0])
	}
	return signedIn, nil
}
