package postgres

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/internal/pgguard"
	"github.com/jitissuer/jit-issuer/binding"
)

var (
	//go:embed sql/warnings.sql
	warningsSQL string
	//go:embed sql/server.sql
	serverSQL string
	//go:embed sql/reach.sql
	reachSQL string
)

// report collects findings, each once.
type report struct {
	findings []backends.Finding
	// action is the one being checked, if any.
	action string
	// triedWrongPassword keeps it to one try, as a server may lock out a host that keeps failing.
	triedWrongPassword bool
}

func (r *report) add(fatal bool, format string, args ...any) {
	r.addFor(r.action, fatal, fmt.Sprintf(format, args...))
}

func (r *report) addFor(action string, fatal bool, message string) {
	if finding := (backends.Finding{Action: action, Fatal: fatal, Message: message}); !slices.Contains(r.findings, finding) {
		r.findings = append(r.findings, finding)
	}
}

// Check looks for what would widen every login or keep one alive. Then it tries each action's grant, for its
// arguments' examples.
func (b *backend) Check(ctx context.Context, actions []backends.Action) []backends.Finding {
	r := new(report)
	warnings := "SELECT false, * FROM (" + b.account.qualify(warningsSQL) + ") AS warnings " +
		"UNION ALL SELECT false, * FROM (" + pgguard.PublicWarning + ") AS warning"
	err := b.reportRows(ctx, r, warnings)
	if err == nil {
		err = b.reportRows(ctx, r, serverSQL, ourPolicies, b.LeaseConnections, b.MaxConnections+pgguard.Connections)
	}
	if err != nil {
		return []backends.Finding{{Fatal: true, Message: b.explain(err).Error()}}
	}
	for _, action := range actions {
		r.action = action.Name
		if err := b.checkAction(ctx, r, action); err != nil {
			r.add(true, "%v", b.explain(err))
		}
	}
	return r.findings
}

// reportRows reports each row of a query that returns whether a finding is fatal, and its message.
func (b *backend) reportRows(ctx context.Context, r *report, sql string, args ...any) error {
	return b.withConn(ctx, silenceLimit, func(ctx context.Context, conn *pgx.Conn) error {
		rows, _ := conn.Query(ctx, sql, args...) // pgx reports the same error through rows.
		var fatal bool
		var message string
		_, err := pgx.ForEachRow(rows, []any{&fatal, &message}, func() error {
			r.add(fatal, "%s", message)
			return nil
		})
		return err
	})
}

func (b *backend) checkAction(ctx context.Context, r *report, action backends.Action) error {
	args := binding.Args{}
	for _, arg := range action.Args {
		example := arg.Example
		if example == "" && len(arg.Values) > 0 {
			example = arg.Values[0]
		}
		value, err := arg.Parse(example)
		if err == nil {
			args[arg.Name] = value
		} else if !arg.Advisory {
			r.add(false, "its tables were not checked; give argument %s an example", arg.Name)
			return nil
		}
	}
	text, err := action.Grant.Render(args)
	if err != nil {
		return fmt.Errorf("the examples of its arguments give no grant: %w", err)
	}
	var grant rendered
	if err := json.Unmarshal(text, &grant); err != nil {
		return err
	}
	p, err := b.inspect(ctx, grant)
	if err != nil {
		return err
	}
	hasSettings := len(grant.Settings) > 0
	if err := b.reportRows(ctx, r, reachSQL, grant.Tables, ourPolicies, string(b.account), hasSettings); err != nil {
		return err
	}
	if err := b.withTrial(ctx, r, grant, func(t *trial) error { return t.tryPrivileges(ctx) }); err != nil {
		return err
	}
	return b.checkRows(ctx, r, grant, p)
}

// checkRows looks for another's rows with a login that can also read the columns that say whose a row is.
func (b *backend) checkRows(ctx context.Context, r *report, grant rendered, p *loginPlan) error {
	var probes []access
	for _, a := range grant.Tables {
		if a.Rows != (rowLimit{}) && slices.Contains(a.Privileges, "select") {
			probes = append(probes,
				access{table: a.table, Columns: []string{a.Rows.Column}, Privileges: []string{"select"}, Rows: a.Rows})
		}
	}
	if len(probes) == 0 {
		return nil
	}
	for _, a := range probes {
		if !grant.reads(a.table, a.Rows.Column) {
			grant.Tables = append(grant.Tables, a)
		}
	}
	return b.withTrial(ctx, r, grant, func(t *trial) error {
		for _, a := range probes {
			if err := t.lookForOthersRows(ctx, a, p.parentKeys[a.table]); err != nil {
				return err
			}
		}
		return nil
	})
}
