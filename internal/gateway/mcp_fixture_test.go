package gateway_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/pins"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/toolserver"
)

const (
	mcpPage docstest.Page = "backends/gateway-mcp.md"
	// anyGaps lets the tests run on a kernel that cannot hide sockets.
	anyGaps = "accept_gaps: [sockets]"
)

// overHTTP returns the backend "up" for a toolserver. settings are further keys of its mcp section.
func overHTTP(url, settings string) string {
	return fmt.Sprintf("{name: up, type: gateway, upstream: %q, secret_file: token, mcp: {pins: pins.json, path: /mcp, %s}}", url, settings)
}

// overStdio is overHTTP for a command, which is a list in YAML.
func overStdio(command, settings string) string {
	return fmt.Sprintf("{name: up, type: gateway, mcp: {pins: pins.json, command: %s, secret_env: {TOKEN: token}, %s, %s}}", command, anyGaps, settings)
}

func toolserverCommand(t testing.TB, manner string) string {
	return fmt.Sprintf("[%q, %q]", testenv.Build(t, "./internal/test/toolserver/stdio"), manner)
}

// withTools returns a config with one backend, and an action for each of the tools that binds nothing.
func withTools(backend string, tools ...string) string {
	text := "backends: [" + backend + "]\nactions:\n"
	for _, name := range tools {
		text += fmt.Sprintf("  - {name: %s, backend: up, grant: {tool: {name: %[1]s}}}\n", name)
	}
	return text
}

// behind is an issuer with MCP servers behind it.
type behind struct {
	*apitest.API
	site *servertest.Site
}

func newSite(t testing.TB, yaml string) *servertest.Site {
	return servertest.New(t, servertest.Options{YAML: yaml, Files: map[string]string{"token": toolserver.Secret + "\r\n"}})
}

// startBehind pins all that the servers offer, and starts the issuer.
func startBehind(t testing.TB, yaml string) *behind {
	t.Helper()
	return startSite(t, newSite(t, yaml))
}

func startSite(t testing.TB, site *servertest.Site) *behind {
	t.Helper()
	pinAll(t, site)
	site.Start(t)
	return &behind{apitest.On(t, site), site}
}

// startProcess starts the issuer as a process that can be killed.
func startProcess(t testing.TB, site *servertest.Site) (*behind, *testenv.Process) {
	issuer := site.StartProcess(t, os.Kill)
	return &behind{apitest.On(t, site), site}, issuer
}

func pinAll(t testing.TB, site *servertest.Site) {
	t.Helper()
	cfg, err := site.Load()
	expect.OK(t, err)
	for _, b := range cfg.Backends {
		file := b.Driver.(pins.Driver).PinsFile()
		if file == "" {
			continue
		}
		opened, err := b.Driver.Open(t.Context(), backends.Env{
			Name: b.Name, Log: slog.New(slog.DiscardHandler), Now: time.Now, Sandbox: func() backends.Sandbox { return server.Sandbox(cfg) },
		})
		expect.OK(t, err)
		listed, err := opened.(pins.Lister).ListTools(t.Context())
		expect.OK(t, opened.Close())
		expect.OK(t, err)
		text, err := listed.Encode()
		expect.OK(t, err)
		expect.OK(t, os.WriteFile(string(file), text, 0o600))
	}
}

// user is a principal's client. It answers each question with its own name and the question, and keeps the progress.
type user struct {
	*mcptest.Client
	session  apitest.Holder
	progress chan string
}

func (b *behind) connect(t testing.TB, principal, version string) *user {
	t.Helper()
	u := &user{session: b.OpenSession(apitest.Object{"principal_token": b.JWT("corp:" + principal)}), progress: make(chan string, 256)}
	u.Client = mcptest.Connect(t, b.site.URL, b.OpenTurn(u.session, nil), version, &mcp.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, req *mcp.ProgressNotificationClientRequest) {
			u.progress <- req.Params.Message
		},
		ElicitationHandler: func(_ context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			answer := principal + " on " + req.Params.Message
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"answer": answer, "name": answer}}, nil
		},
	})
	return u
}

// awaitProgress returns the next notice that has a message.
func (u *user) awaitProgress(t testing.TB) string {
	t.Helper()
	for {
		if message := receive(t, u.progress); message != "" {
			return message
		}
	}
}

func receive[T any](t testing.TB, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(30 * time.Second):
		t.Fatal("nothing came")
	}
	return value
}

// complete ends the user's session, and returns the receipt.
func (b *behind) complete(u *user) apitest.Reply {
	return b.Do(u.session, http.MethodPost, u.session.Path("/complete"), nil).Want(http.StatusOK)
}

// details returns the details of the audit records of one event.
func (b *behind) details(t testing.TB, event string) (details []string) {
	for _, record := range (&world{Site: b.site}).audit(t) {
		if string(record.Event) == event {
			details = append(details, record.Detail)
		}
	}
	slices.Sort(details)
	return details
}

// isRunning reports whether the process whose id a text starts with exists, and has not died.
func isRunning(text string) bool {
	stat, err := os.ReadFile("/proc/" + strings.Fields(text)[0] + "/stat")
	return err == nil && !strings.Contains(string(stat), ") Z ")
}
