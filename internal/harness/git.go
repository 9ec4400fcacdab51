package harness

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/harness/broker"
	"github.com/jitissuer/jit-issuer/internal/harness/toolmap"
)

const (
	gitUser            = "x-access-token"
	maxGitRequestBytes = 1 << 20
)

// gitOriginPattern leaves out wildcards, which git would match against other hosts.
var gitOriginPattern = regexp.MustCompile(`^https?://[\w.:\[\]-]+$`)

// gitRequest is what git asks a credential helper.
type gitRequest struct {
	// Origin is the scheme and host: https://github.com.
	Origin string
	// Repo is owner/name, or empty.
	Repo string
}

// readGitRequest ignores the keys that it does not know, of which git keeps adding more.
func readGitRequest(r io.Reader) (gitRequest, error) {
	values := map[string]string{}
	lines := bufio.NewScanner(io.LimitReader(r, maxGitRequestBytes))
	for lines.Scan() && lines.Text() != "" {
		key, value, _ := strings.Cut(lines.Text(), "=")
		values[key] = value
	}
	request := gitRequest{Origin: origin(values["protocol"], values["host"])}
	// Git LFS adds to the repository's path.
	if parts := strings.SplitN(values["path"], "/", 3); len(parts) > 1 {
		request.Repo = repoOf(parts[0] + "/" + parts[1])
	}
	return request, lines.Err()
}

// GitCredentialHelper implements git's credential helper protocol. It answers only for the lease's own origin.
func GitCredentialHelper(ctx context.Context, operation string, in io.Reader, out io.Writer) error {
	request, err := readGitRequest(in)
	if err != nil || operation != "get" {
		return err
	}
	d, err := fetchForOrigin(ctx, broker.Use{Tool: "git", Repo: request.Repo}, func(origin string) error {
		if request.Origin != origin {
			return fmt.Errorf("git's credential is for %s, and not for %.200q", origin, request.Origin)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return answerGit(out, d)
}

// answerGit gives the delivery's one secret as the password. Its files are not for the origin.
func answerGit(out io.Writer, d delivery) error {
	d.Files = nil
	_, err := fmt.Fprintf(out, "username=%s\npassword=%s\npassword_expiry_utc=%d\n", gitUser, d.secretText(), d.expiresAt.Unix())
	return err
}

// originVar names the variable in which a run tells a tool's helper which origin its credentials are for.
func originVar(tool string) string { return "ISSUER_ORIGIN_" + strings.ToUpper(tool) }

// fetchForOrigin returns the lease of git or gh if its origin passes check. If the run knows
// the origin, that is checked first, so that a request for another host spends no budget.
func fetchForOrigin(ctx context.Context, use broker.Use, check func(origin string) error) (delivery, error) {
	if origin := os.Getenv(originVar(use.Tool)); origin != "" {
		if err := check(origin); err != nil {
			return delivery{}, err
		}
	}
	d, err := fetchDelivery(ctx, use)
	if err != nil {
		return delivery{}, err
	}
	if d.GitOrigin == "" {
		return delivery{}, fmt.Errorf("the tool map gives %s an action of a %s backend", use.Tool, d.backendType)
	}
	if d.GitRoute != nil {
		return delivery{}, fmt.Errorf("%s's credential works only through its gateway; "+
			"for git, the tool map's entry needs: forge: %.200s", use.Tool, d.GitRoute.Forge)
	}
	return d, check(d.GitOrigin)
}

// gitHelperConfig makes git take its password for origin from a variable, and from no other
// helper. printf is built into the shell, so the secret is on no command line. more holds further
// settings, as [gitConfig] takes them.
func gitHelperConfig(origin, variable string, more ...string) environment {
	helper := `!f() { if [ "$1" = get ]; then printf 'username=` + gitUser + `\npassword=%s\n' "$` + variable + `"; fi; }; f`
	return gitConfig(append([]string{"credential.helper", "", "credential." + origin + ".helper", helper}, more...)...)
}

// gitConfig takes keys and values in alternation, and returns the variables that give git those settings. They override
// every config file.
func gitConfig(pairs ...string) environment {
	env := environment{"GIT_CONFIG_COUNT": strconv.Itoa(len(pairs) / 2)}
	for i := 0; i+1 < len(pairs); i += 2 {
		env[fmt.Sprint("GIT_CONFIG_KEY_", i/2)], env[fmt.Sprint("GIT_CONFIG_VALUE_", i/2)] = pairs[i], pairs[i+1]
	}
	return env
}

// toolOrigins returns the variables that tell the helpers of git and gh which origin their credentials are for. The
// helpers can then refuse a request for another host without spending a lease on it.
func toolOrigins(issuer api.Harness, tools toolmap.Map) environment {
	env := environment{}
	for _, tool := range []string{"git", "gh"} {
		if origin := issuer.Actions[tools[tool].Action].GitOrigin; origin != "" {
			env[originVar(tool)] = origin
		}
	}
	return env
}
