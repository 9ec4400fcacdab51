package harness

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/harness/broker"
)

// ghItem matches the address of an issue or a pull request, which gh takes in place of its number.
var ghItem = regexp.MustCompile(`^((?i:https?)://[^/]+/[^/]+/[^/]+)/(issues|pull)/\d`)

// fetchForGH refuses a command that names another host, to which gh would send the token.
func fetchForGH(ctx context.Context, args []string) (delivery, error) {
	repo, hosts := ghTarget(args)
	if repo == "" {
		repo = ghDefaultRepo()
	}
	use := broker.Use{Tool: "gh", Command: append([]string{"gh"}, args...), Repo: repo}
	return fetchForOrigin(ctx, use, func(origin string) error {
		for _, host := range hosts {
			if host != "" && !strings.HasSuffix(origin, "://"+gitHubSite(host)) {
				return fmt.Errorf("gh's credential is for %s, and not for %.200q", origin, host)
			}
		}
		return nil
	})
}

// ghDefaultRepo returns the repository that gh uses when a command names none: the one that `gh repo set-default` chose,
// or else that of the first remote in gh's order. Like gh, it passes over the remotes of other hosts.
func ghDefaultRepo() string {
	// Both fail outside a repository.
	remotes, _ := exec.Command("git", "remote", "-v").Output()
	defaults, _ := exec.Command("git", "config", "--get-regexp", `^remote\..*\.gh-resolved$`).Output()
	site := siteWithoutPort(cmp.Or(hostOfRemote(os.Getenv(originVar("gh"))), os.Getenv("GH_HOST")))
	var names []string
	repos := map[string]string{}
	for line := range strings.Lines(string(remotes)) {
		fields := strings.Fields(line)
		if len(fields) < 2 || repos[fields[0]] != "" {
			continue
		}
		repos[fields[0]] = repoOf(fields[1])
		if host := siteWithoutPort(hostOfRemote(fields[1])); host != "" && (site == "" || strings.TrimPrefix(host, "ssh.") == site) {
			names = append(names, fields[0])
		}
	}
	rank := func(name string) int {
		return slices.Index([]string{"origin", "github", "upstream"}, strings.ToLower(name))
	}
	slices.SortStableFunc(names, func(a, b string) int { return rank(b) - rank(a) })
	for _, name := range names {
		if _, rest, ok := strings.Cut(string(defaults), "remote."+name+".gh-resolved "); ok {
			chosen, _, _ := strings.Cut(rest, "\n")
			return cmp.Or(repoOf(chosen), repos[name]) // It is "base", or another repository.
		}
	}
	if names == nil {
		return repos["origin"] // Its host may be an alias in the user's SSH settings.
	}
	return repos[names[0]]
}

func siteWithoutPort(host string) string { return gitHubSite((&url.URL{Host: host}).Hostname()) }

// ghTarget finds the repository of a gh command, and the hosts that it names, in the places where gh does.
func ghTarget(args []string) (repo string, hosts []string) {
	var flagged, named []string
	for i, arg := range args {
		name, value, joined := strings.Cut(arg, "=")
		if !joined && i+1 < len(args) {
			value = args[i+1]
		}
		address, _, _ := strings.Cut(arg, "?")
		path := strings.Split(strings.TrimPrefix(address, "/"), "/")
		switch item := ghItem.FindStringSubmatch(arg); {
		case i > 0 && slices.Contains([]string{"-b", "--body", "-t", "--title"}, args[i-1]): // It is free text.
		case name == "-R" || name == "--repo":
			flagged = append(flagged, value)
		case strings.HasPrefix(arg, "-R"):
			flagged = append(flagged, arg[2:])
		case name == "--hostname":
			hosts = append(hosts, value)
		case args[0] == "api" && (strings.EqualFold(path[0], "https:") || strings.EqualFold(path[0], "http:")):
			hosts = append(hosts, hostOfRemote(arg))
		case args[0] == "api" && len(path) > 2 && path[0] == "repos" && path[1] != "{owner}":
			named = append(named, path[1]+"/"+path[2])
		case item != nil:
			named = append(named, item[1])
		case args[0] == "repo" && i == 2 && !strings.HasPrefix(arg, "-"):
			named = append(named, arg)
		}
	}
	slices.Reverse(flagged) // The last one counts.
	for _, address := range slices.Concat(flagged, named, []string{os.Getenv("GH_REPO")}) {
		repo, hosts = cmp.Or(repo, repoOf(address)), append(hosts, hostOfRemote(address))
	}
	return repo, hosts
}

// gitHubSite returns the host that git and gh use for a GitHub, given that one or its API's.
func gitHubSite(host string) string {
	host = strings.TrimSuffix(strings.ToLower(host), ":443")
	if site := strings.TrimPrefix(host, "api."); site == "github.com" || strings.HasSuffix(site, ".ghe.com") {
		return site
	}
	return host
}
