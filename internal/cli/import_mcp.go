package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/jitissuer/jit-issuer/internal/cli/mcpimport"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// importMCPOptions is the flags of import mcp.
type importMCPOptions struct {
	mcpimport.Options
	name                     string
	only, headers, variables []string
	inputFiles               map[string]string
}

func newImportMCP() *cobra.Command {
	var o importMCPOptions
	cmd := &cobra.Command{
		Use:   "mcp FILE | URL | -- COMMAND...",
		Short: "Put MCP servers behind the issuer, and move their tokens out of a client's config",
		Long: `Add a backend for each MCP server, an action for each of its tools, and a policy in
which anything but a read waits for a yes. It starts each server to pin its tools.

FILE is the MCP config of Claude Code, Claude Desktop, Cursor, VS Code or Codex. Its
tokens move into the issuer's files, and one entry for the issuer takes the place of
the servers. If there is no issuer config, one is made in ~/.config/jit-issuer.`,
		Example: `  issuer import mcp .mcp.json
  issuer import mcp ~/.codex/config.toml --only tracker
  issuer import mcp https://mcp.example.com/mcp --name tracker --header 'Authorization: Bearer ${TRACKER_TOKEN}'
  issuer import mcp --name notes -- npx -y @modelcontextprotocol/server-filesystem ~/notes`,
		Args: cobra.MinimumNArgs(1),
		RunE: o.run,
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&o.only, "only", nil, "take only the servers of FILE that have these `names`")
	flags.StringToStringVar(&o.inputFiles, "input", nil,
		"read one of VS Code's inputs from a file, and not from the keyboard: `ID=FILE`")
	flags.StringToStringVar(&o.TokenVariables, "token-variable", nil,
		"move the secret among a server's arguments into this variable: `SERVER=VARIABLE`")
	flags.StringSliceVar(&o.Secrets, "secret", nil,
		"keep the variables, headers and parameters with these `names` as secrets, whatever they look like")
	flags.StringSliceVar(&o.Public, "public", nil, "say that the path and the arguments of these `servers` hold no secret")
	flags.StringVar(&o.name, "name", "", "the `name` of the server at URL, or of COMMAND")
	flags.StringArrayVar(&o.headers, "header", nil, "send URL this `header`, with ${VARIABLE} for a secret")
	flags.StringArrayVar(&o.variables, "env", nil, "give COMMAND this variable: `NAME` from your environment, or NAME=VALUE")
	flags.StringArrayVar(&o.Read, "read", nil, "let each command also read this `path`")
	flags.StringArrayVar(&o.Write, "write", nil, "let each command also change this `path`")
	flags.BoolVar(&o.AllowPlainHTTP, "allow-plain-http", false, "allow a server's http URL off loopback")
	flags.StringVar(&o.Listen, "listen", "127.0.0.1:8400", "the loopback address for a new config to serve on")
	addJSONFlag(cmd)
	return cmd
}

func (o *importMCPOptions) run(cmd *cobra.Command, args []string) (err error) {
	if err := o.findEntries(cmd, args); err != nil {
		return err
	}
	if len(o.Entries) == 0 {
		return printResult(cmd, mcpimport.Result{}, "The issuer is the only server there, so nothing was changed.\n")
	}
	if o.Config, err = importConfigPath(cmd); err != nil {
		return err
	}
	for _, paths := range [][]string{o.Read, o.Write} {
		for i := range paths {
			paths[i], _ = filepath.Abs(paths[i]) // Finding the config has needed the working folder.
		}
	}
	o.Drivers = driversOf(cmd)
	o.Command = []string{executablePath(), "mcp", "--config", o.Config}
	o.Input = o.inputReader(cmd)
	o.Starting = func(name, address string) {
		fmt.Fprintln(cmd.ErrOrStderr(), printable.Line(fmt.Sprintf("Trying %s: %s", name, address)))
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	result, err := mcpimport.Import(ctx, o.Options)
	if err != nil {
		return err
	}
	if warning := secretsInGitWarning(filepath.Dir(o.Config), result.Files); warning != "" {
		result.Warnings = append(result.Warnings, warning)
	}
	for _, warning := range result.Warnings {
		printWarning(cmd, warning)
	}
	return printResult(cmd, result, o.reportText(result))
}

func (o *importMCPOptions) findEntries(cmd *cobra.Command, args []string) (err error) {
	var entry mcpimport.Entry
	isCommand := cmd.ArgsLenAtDash() == 0
	isURL := !isCommand && strings.Contains(args[0], "://")
	isFile := !isCommand && !isURL
	switch {
	case !isCommand && len(args) > 1:
		return errors.New("name one FILE or URL, or put -- before a command")
	case o.headers != nil && !isURL, o.variables != nil && !isCommand, o.name != "" && isFile, o.only != nil && !isFile:
		return errors.New("--header goes with a URL, --env with a command, --name with either, and --only with a FILE")
	case isCommand:
		entry, err = mcpimport.OfCommand(o.name, args, o.variables)
	case isURL:
		entry, err = mcpimport.OfURL(o.name, args[0], o.headers)
	default:
		if o.Client, err = mcpimport.ReadClient(args[0]); err == nil {
			o.Entries, err = o.Client.Choose(o.only)
		}
		return err
	}
	o.Entries = []mcpimport.Entry{entry}
	return err
}

// executablePath returns this program's path for a client to start, whose PATH may not be the shell's. It prefers a
// link on PATH, whose target may move at an upgrade.
func executablePath() string {
	self, _ := os.Executable() // Without it, the name will have to do.
	linked, _ := exec.LookPath("issuer")
	selfInfo, _ := os.Stat(self) // SameFile is false for nil.
	linkedInfo, _ := os.Stat(linked)
	if filepath.IsAbs(linked) && os.SameFile(selfInfo, linkedInfo) {
		return linked
	}
	return cmp.Or(self, "issuer")
}

// inputReader returns a function that reads the value of one of VS Code's inputs from --input or the keyboard.
// VS Code keeps those values where no other program can read them.
func (o *importMCPOptions) inputReader(cmd *cobra.Command) func(id string) (string, error) {
	typed := map[string]string{}
	return func(id string) (string, error) {
		keyboard := int(os.Stdin.Fd()) //nolint:gosec // A descriptor fits an int.
		switch {
		case o.inputFiles[id] != "":
			value, err := setting.File(o.inputFiles[id]).Secret()
			return value.Reveal(), err
		case typed[id] != "":
			return typed[id], nil
		case !term.IsTerminal(keyboard):
			return "", fmt.Errorf("it needs the input %.80q; run this in a terminal, or add: --input %.80[1]s=FILE", id)
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "The value of the input %+.80q (it is not shown): ", id)
		value, err := term.ReadPassword(keyboard)
		fmt.Fprintln(cmd.ErrOrStderr())
		typed[id] = strings.TrimSpace(string(value))
		if err == nil && typed[id] == "" {
			err = fmt.Errorf("its input %.80q was left empty", id)
		}
		return typed[id], err
	}
}
