package harness

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/harness/broker"
	"github.com/jitissuer/jit-issuer/internal/harness/toolmap"
	"github.com/jitissuer/jit-issuer/internal/printable"
)

// briefing is what the model is told before the list of its actions.
const briefing = "You run under `issuer run`. You hold no standing credentials: " +
	"the commands and tools below get short-lived ones by themselves, so do not look for passwords or log in. " +
	"If a call or a path is refused, tell the person, and do not work around it. " +
	"`issuer actions` prints this list again.\n\n"

// Actions returns what the agent of the enclosing run may still ask for, as values and as text.
func Actions(ctx context.Context) ([]broker.Offer, string, error) {
	if brokerFolder() == "" {
		return nil, "", errors.New("this lists what one run allows, so run it inside one: issuer run -- issuer actions")
	}
	offers, err := brokerClient().Offers(ctx)
	return append([]broker.Offer{}, offers...), describeOffers(offers), err
}

func describeOffers(offers []broker.Offer) string {
	if len(offers) == 0 {
		return "No action is left to ask for.\n"
	}
	var text strings.Builder
	line := func(format string, args ...any) {
		text.WriteString(printable.Line(fmt.Sprintf(format, args...)) + "\n")
	}
	for _, offer := range offers {
		line("%s", strings.TrimSuffix(offer.Name+": "+offer.Description, ": "))
		if offer.Ask {
			line("  asks the person first; use it, and it waits for their answer")
		}
		for _, limit := range offer.Limits {
			if len(limit.Args) > 0 {
				line("  only with %s", limit.Args)
			}
			if limit.MaxCalls != nil {
				line("  at most %d calls in this run", *limit.MaxCalls)
			}
		}
		for _, use := range offer.Tools {
			if use.Default {
				line("  use: %s ...", use.Tool)
			} else {
				line("  use: %s=%s %s ...", toolmap.ActionVar, offer.Name, use.Tool)
			}
		}
		if offer.MCPTool != "" {
			line("  use: the tool %s of the MCP server `issuer mcp`", offer.MCPTool)
		}
		if len(offer.Tools) == 0 && !offer.OnlyMCP {
			var flags string
			properties, _ := offer.Schema["properties"].(map[string]any)
			for _, name := range slices.Sorted(maps.Keys(properties)) {
				flags += " --arg " + name + "=VALUE"
			}
			line("  use: issuer exec --action %s%s -- COMMAND", offer.Name, flags)
		}
	}
	return text.String()
}
