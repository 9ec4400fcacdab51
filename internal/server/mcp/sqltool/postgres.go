package sqltool

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/jitissuer/jit-issuer/internal/refusal"
)

func postgresConfig(l login) (*pgconn.Config, error) {
	// pgconn takes only a Config that it has parsed, and fills that from the PG* variables, .pgpass and ~/.postgresql.
	// So every field is cleared, whichever a later version may add.
	config, err := pgconn.ParseConfig("host=localhost sslmode=disable password=none")
	if err != nil {
		return nil, err
	}
	watch := config.BuildContextWatcherHandler
	for field, value := range reflect.ValueOf(config).Elem().Fields() {
		if field.IsExported() {
			value.SetZero()
		}
	}
	port, err := strconv.ParseUint(l.Port, 10, 16)
	config.Host, config.Port, config.Database, config.User, config.Password = l.Host, uint16(port), l.Name, l.username, l.password.Reveal()
	config.TLSConfig, config.ConnectTimeout = l.tls, connectTimeout
	if l.mayFallBack() {
		config.Fallbacks = []*pgconn.FallbackConfig{{Host: config.Host, Port: config.Port}}
	}
	config.DialFunc, config.LookupFunc, config.BuildContextWatcherHandler = new(net.Dialer).DialContext, net.DefaultResolver.LookupHost, watch
	config.RuntimeParams = map[string]string{"application_name": "jit-issuer tool", "client_encoding": "UTF8"}
	config.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		frontend := pgproto3.NewFrontend(r, w)
		frontend.SetMaxBodyLen(maxRowBytes)
		return frontend
	}
	return config, err
}

// queryPostgres speaks the extended protocol itself, which takes one statement only and can stop after some rows. A
// statement that changes data is then still carried out whole.
func queryPostgres(ctx context.Context, l login, sql string, t *table) (err error) {
	config, err := postgresConfig(l)
	if err != nil {
		return err
	}
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return cannotConnect(err)
	}
	var finished bool
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
		defer cancel()
		if !finished {
			_ = conn.CancelRequest(ctx) // See cancelTimeout.
		}
		_ = conn.Close(ctx) // It waits for no answer.
	}()
	frontend := conn.Frontend()
	frontend.SendParse(&pgproto3.Parse{Query: sql})
	frontend.SendBind(&pgproto3.Bind{})
	frontend.SendDescribe(&pgproto3.Describe{ObjectType: 'P'})
	frontend.SendExecute(&pgproto3.Execute{MaxRows: maxRows + 1})
	frontend.SendSync(&pgproto3.Sync{})
	defer context.AfterFunc(ctx, func() { _ = conn.Conn().SetWriteDeadline(time.Now().Add(cancelTimeout)) })()
	if err := frontend.Flush(); err != nil {
		return connectionLost(err)
	}
	for {
		message, err := conn.ReceiveMessage(ctx)
		if _, tooLarge := errors.AsType[*pgproto3.ExceededMaxBodyLenErr](err); tooLarge {
			return rowTooLarge()
		}
		if err != nil {
			return connectionLost(err)
		}
		switch m := message.(type) {
		case *pgproto3.RowDescription:
			addPostgresColumns(t, m.Fields)
		case *pgproto3.DataRow:
			t.addRow(m.Values)
		case *pgproto3.CommandComplete:
			tag := pgconn.NewCommandTag(string(m.CommandTag))
			if tag.Insert() || tag.Update() || tag.Delete() || strings.HasPrefix(tag.String(), "MERGE") {
				t.Affected = new(tag.RowsAffected())
			}
		case *pgproto3.CopyInResponse, *pgproto3.CopyOutResponse:
			return refusal.New(refusal.InvalidDetails, "A tool has no STDIN or STDOUT to COPY with; use SELECT or INSERT.")
		case *pgproto3.ErrorResponse:
			finished = true
			return postgresError(m)
		case *pgproto3.ReadyForQuery: // Only now is the statement committed.
			finished = true
			return nil
		}
	}
}

func addPostgresColumns(t *table, fields []pgproto3.FieldDescription) {
	types := pgtype.NewMap()
	for _, field := range fields {
		name, k := "", asText
		if known, ok := types.TypeForOID(field.DataTypeOID); ok {
			name = known.Name
		}
		switch name {
		case "bool":
			k = asBoolean
		case "int2", "int4", "int8", "float4", "float8":
			k = asNumber
		}
		t.addColumn(field.Name, name, k)
	}
}

func postgresError(e *pgproto3.ErrorResponse) error {
	text := fmt.Sprintf("%s: %s (SQLSTATE %s)", e.Severity, e.Message, e.Code)
	if e.Position > 0 {
		text += fmt.Sprintf(" at character %d", e.Position)
	}
	if e.Detail != "" {
		text += "\nDETAIL: " + e.Detail
	}
	if e.Routine == "exec_parse_message" && e.Code == "42601" {
		e.Hint = "Send one statement in each call."
	}
	if e.Hint != "" {
		text += "\nHINT: " + e.Hint
	}
	return &statementError{text}
}
