// Package sqltool makes a tool of a database action. A call runs one statement, on a connection of its own, under the
// login of its own lease. It does not read the SQL: the database holds the login to its rights.
package sqltool

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/database"
	"github.com/jitissuer/jit-issuer/internal/gateway/tool"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/issuer"
	"github.com/jitissuer/jit-issuer/secret"
)

const (
	connectTimeout = 10 * time.Second
	// cancelTimeout bounds the request that stops a statement. The end of the lease closes its connection in any case.
	cancelTimeout = time.Second
)

type object = map[string]any

// Runner implements tool.Runner for one backend.
type Runner struct {
	Backend database.Backend
	Issuer  *issuer.Issuer
}

var dialects = map[string]string{database.Postgres: "PostgreSQL", database.MySQL: "MySQL", database.MariaDB: "MariaDB", "": "SQL"}

// Describe implements tool.Runner.
func (r Runner) Describe(_ context.Context, _ string, actions []backends.Action) map[string]*mcp.Tool {
	input := object{"type": "object", "additionalProperties": false, "required": []string{"sql"}, "properties": object{
		"sql": object{"type": "string", "minLength": 1, "description": "One statement, with its values written in."},
	}}
	output := outputSchema()
	tools := map[string]*mcp.Tool{}
	for _, action := range actions {
		access, ok := r.Backend.Access(action.Grant)
		if !ok {
			continue
		}
		description := fmt.Sprintf("%s Runs one %s statement on a new connection, and returns up to %d rows.",
			action.Description, dialects[access.Engine], maxRows)
		if len(access.Tables) > 0 {
			description += fmt.Sprintf(" It may use %.1000s.", strings.Join(access.Tables, ", "))
		}
		tools[action.Name] = &mcp.Tool{
			Description: strings.TrimSpace(description), InputSchema: input, OutputSchema: output,
			Annotations: &mcp.ToolAnnotations{ReadOnlyHint: access.ReadOnly, OpenWorldHint: new(false)},
		}
	}
	return tools
}

// login is all that a connection is made of. Nothing comes from the issuer's environment or home folder.
type login struct {
	database.Server
	username string
	password secret.Value
	// tls is nil for sslmode disable.
	tls *tls.Config
}

func (l login) mayFallBack() bool { return l.SSLMode == "allow" || l.SSLMode == "prefer" }

// statementError is the database's answer to a statement that it refused. The model may read it.
type statementError struct{ text string }

func (e *statementError) Error() string { return e.text }

// Run implements tool.Runner.
func (r Runner) Run(ctx context.Context, call tool.Call) (*mcp.CallToolResult, error) {
	var input struct {
		SQL string `json:"sql"`
	}
	if json.Unmarshal(call.Input, &input) != nil || strings.TrimSpace(input.SQL) == "" || strings.ContainsRune(input.SQL, 0) {
		return nil, refusal.New(refusal.InvalidDetails, "sql must be the text of one statement, with no NUL character.")
	}
	// It ends a comment in PostgreSQL and not in MySQL, so whoever read the statement could not tell what would run.
	if strings.Count(input.SQL, "\r") != strings.Count(input.SQL, "\r\n") {
		return nil, refusal.New(refusal.InvalidDetails,
			"sql has a carriage return with no line feed after it; end lines with line feeds.")
	}
	engine := cmp.Or(call.Connection["engine"], database.Postgres)
	query := map[string]func(context.Context, login, string, *table) error{
		database.Postgres: queryPostgres, database.MySQL: queryMySQL, database.MariaDB: queryMySQL,
	}[engine]
	if query == nil {
		return nil, refusal.New(refusal.BackendRefused,
			"This action's database is not PostgreSQL, MySQL or MariaDB, so the issuer cannot run SQL in it.")
	}
	l := login{Server: r.Backend.Server(engine), username: call.Fields["username"].Reveal(), password: call.Fields["password"]}
	var err error
	if l.tls, err = tlsFor(l.Server); err != nil {
		return nil, err
	}
	if _, err := r.Issuer.Use(ctx, call.Lease, issuer.Use{Request: "SQL by " + call.Tool}); err != nil {
		return nil, err
	}
	rows := newTable(l.password)
	err = query(ctx, l, input.SQL, rows)
	if refused, ok := errors.AsType[*statementError](err); ok {
		return &mcp.CallToolResult{IsError: true, Content: []mcp.Content{&mcp.TextContent{Text: rows.text([]byte(refused.text))}}}, nil
	}
	if err != nil {
		return nil, err
	}
	return rows.result()
}

func tlsFor(server database.Server) (*tls.Config, error) {
	if server.SSLMode == "disable" {
		return nil, nil
	}
	roots, err := server.CAFile.CertPool()
	if err != nil {
		return nil, fmt.Errorf("the database's ca_file: %w", err)
	}
	config := &tls.Config{ServerName: server.Host, RootCAs: roots, InsecureSkipVerify: server.SSLMode != "verify-full"} //nolint:gosec // As sslmode says.
	if server.SSLMode == "verify-ca" {
		config.VerifyConnection = func(state tls.ConnectionState) error {
			between := x509.NewCertPool()
			for _, certificate := range state.PeerCertificates[1:] {
				between.AddCert(certificate)
			}
			_, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: between})
			return err
		}
	}
	return config, nil
}

// cannotConnect gives the model a sentence, and the operator the cause.
func cannotConnect(cause error) error {
	return errors.Join(refusal.New(refusal.BackendUnavailable,
		"The issuer could not connect to the database, so nothing ran; try again shortly."), cause)
}

func connectionLost(cause error) error {
	return errors.Join(refusal.New(refusal.BackendUnavailable,
		"The connection to the database was lost. The statement may have taken effect."), cause)
}

func rowTooLarge() error {
	return refusal.New(refusal.TooLarge,
		"A row is larger than %d MiB, so the statement was stopped; select a part of the long value, as with substr. "+
			"If the statement changes data, check whether it did.", maxRowBytes>>20)
}
