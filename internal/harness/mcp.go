package harness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/harness/bridge"
	"github.com/jitissuer/jit-issuer/internal/harness/broker"
	"github.com/jitissuer/jit-issuer/internal/harness/login"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/sleep"
)

// turnFileEvery is how soon a new token in a harness's file is seen by a client that makes no request.
const turnFileEvery = 500 * time.Millisecond

// approvalAdvice is what to do about a call that needs a yes where there is no terminal.
const approvalAdvice = "put @approval on the action's permit in the policy, and answer with `issuer admin approvals`; " +
	"or start the client under `issuer run`, which can ask"

// MCPOptions describes an MCP server on the standard streams.
type MCPOptions struct {
	// Session describes the session to open if neither a harness nor a run offers a turn. Its Config is not set, and
	// its Reload returns nil if there is none.
	Session RunOptions
	// FindLogin returns the person's login if that is to be used for the session, and otherwise nil.
	FindLogin func() (*login.Login, error)
	// SessionFlags names the flags that were given for that session.
	SessionFlags []string
	// ConfigFlag is what `issuer admin` needs in order to find the same config.
	ConfigFlag string
	Version    string
}

// ServeMCP serves the issuer's tools until standard input ends or a signal comes. It takes its authority as [Exec]
// does, or else opens a session of its own.
func ServeMCP(ctx context.Context, opts MCPOptions) error {
	if opts.Session.mayAsk() {
		return errors.New("--ask needs a terminal, which an MCP server lacks, and the agent must not answer for you; " + approvalAdvice)
	}
	serving := bridge.Options{In: os.Stdin, Out: os.Stdout, Version: opts.Version, Log: notice, AdminFlags: opts.ConfigFlag}
	owner := "this `issuer run`"
	turnFile, namesTurn := os.LookupEnv(turnFileVar)
	switch run := findBroker(); {
	case turnFile != "":
		serving.Source, owner = harnessTurn{opts.Session.AllowPlainHTTP, http.DefaultTransport}, turnFileVar
	case run.Dir != "":
		serving.Source = run
	case namesTurn || os.Getenv(keyFileVar) != "":
		// A session of its own could do more than the turn that was meant.
		return fmt.Errorf("%s names no file; set it for a harness's turn, or unset it and %s for a session of its own",
			turnFileVar, keyFileVar)
	default:
		return serveOwnSession(ctx, opts.Session, opts.FindLogin, serving)
	}
	for _, flag := range opts.SessionFlags {
		notice("--%s has no effect, since the session is that of %s", flag, owner)
	}
	return catchSignals().interruptible(ctx, func(ctx context.Context) error { return bridge.Serve(ctx, serving) })
}

// findBroker returns the broker of the enclosing run, or one with no Dir. Most clients give a server PATH and few other
// variables, so it also looks beside the run's shims. Whoever can write to a folder on PATH chooses the programs anyway.
func findBroker() broker.Client {
	if brokerFolder() != "" {
		return brokerClient()
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		run := broker.Client{Dir: filepath.Join(filepath.Dir(dir), brokerDir)}
		link, _ := os.Readlink(filepath.Join(dir, "issuer")) // Most folders have none.
		if filepath.IsAbs(dir) && filepath.Base(dir) == shimDir && link != "" && run.HasSocket() {
			return run
		}
	}
	return broker.Client{}
}

// harnessTurn is the turn whose token and key a harness has put in files. It reads them for each request, so the
// harness starts the next turn by replacing the token.
type harnessTurn struct {
	allowPlainHTTP bool
	transport      http.RoundTripper
}

func (h harnessTurn) SendMCP(ctx context.Context, req bridge.Request, notify func(bridge.Notice)) (json.RawMessage, error) {
	turn, cfg, err := turnFromEnv(h.allowPlainHTTP)
	if err != nil {
		return nil, err
	}
	result, err := bridge.Endpoint{URL: cfg.URL, Key: cfg.Key, Transport: h.transport}.Send(ctx, turn.Token, req, notify)
	if errors.Is(err, client.ErrUnreachable) {
		err = fmt.Errorf("%w; check %s, and that the issuer is running", err, URLVar)
	}
	return result, err
}

func (harnessTurn) WatchTurns(ctx context.Context, changed func()) {
	read := func() string {
		token, _ := setting.File(os.Getenv(turnFileVar)).Secret() // A request reports what is wrong with the file.
		return token.Reveal()
	}
	for last := read(); sleep.For(ctx, turnFileEvery) == nil; {
		if now := read(); now != last {
			last = now
			changed()
		}
	}
}
