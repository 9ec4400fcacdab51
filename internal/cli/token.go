package cli

import (
	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/harness/localid"
	"github.com/jitissuer/jit-issuer/tokens"
)

func newToken() *cobra.Command {
	var subject, key string
	var groups, claims []string
	cmd := &cobra.Command{
		Use:   "token principal|agent|admin",
		Short: "Sign a JWT with a local identity",
		Long:  "Print a JWT, good for five minutes, that is signed by one of the local identities from \"issuer init\".",
		Example: `  issuer token principal --subject alice --group support
  issuer token agent --subject mailbot`,
		ValidArgs: []string{string(tokens.Principal), string(tokens.Agent), string(tokens.Admin)},
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: withConfig(func(cmd *cobra.Command, args []string, cfg *config.Config) error {
			if !cmd.Flag("subject").Changed {
				subject = localid.User()
			}
			token, err := localid.Token(cfg, tokens.Role(args[0]), key, subject, groups, claims)
			if err != nil {
				return err
			}
			return printResult(cmd, map[string]string{"token": token.Reveal()}, token.Reveal()+"\n")
		}),
	}
	addConfigFlag(cmd)
	cmd.Flags().StringVar(&subject, "subject", "",
		"whom to vouch for, without the provider's name; your user name by default")
	cmd.Flags().StringArrayVar(&groups, "group", nil, "a group that the subject is in; may be repeated")
	cmd.Flags().StringArrayVar(&claims, "claim", nil,
		"a claim that the provider lists, as `name=value`; repeat it for a list")
	cmd.Flags().StringVar(&key, "key", "", "the private key; identities/ROLE.pem beside the config file by default")
	addJSONFlag(cmd)
	return cmd
}
