package vault

import (
	"embed"
	"errors"
	"fmt"
	"strings"
	"text/template"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/internal/pgguard"
	"github.com/jitissuer/jit-issuer/internal/shell"
)

// connectionsPerLogin keeps one login from using up all of the server's connections.
const connectionsPerLogin = 10

// mountMark is the description of a mount that Setup enabled. Remove goes by it, so it never changes.
const mountMark = "made by jit-issuer setup"

//go:embed setup
var setupFiles embed.FS

// Setup returns the steps that prepare the database and Vault. They can be applied again.
func (c *Config) Setup(actions []backends.Action) ([]backends.Step, error) {
	p, err := c.plan(actions)
	if err != nil {
		return nil, err
	}
	if len(p.Roles) == 0 {
		return nil, errors.New("no action uses this backend; add one with grant: {role: NAME}")
	}
	const password = "; the first time, put a new password in JIT_VAULT_PASSWORD"
	steps := []backends.Step{
		{Name: "database.sql", Title: "Groups and Vault's account: run with psql in the database as a superuser" + password},
		{
			Name: "vault.sh",
			Title: "The database engine, roles and policies: run with sh as a Vault admin, " +
				"with the same JIT_VAULT_PASSWORD",
		},
		{
			Name:  "login.sh",
			Title: "The issuer's own login: run with sh as a Vault admin, unless it has one that can be given policy " + p.IssuerPolicy,
		},
	}
	switch {
	case p.MySQL:
		steps[0] = backends.Step{
			Name:  "database.sh",
			Title: "Roles and Vault's account: run with sh, followed by an admin's options for " + c.Engine + password,
		}
	case !p.Postgres:
		steps = steps[1:]
		steps[0].Title = "Policies for the roles that you have made: run with sh as a Vault admin"
	}
	return p.print(steps)
}

// Remove implements backends.Remover. Its steps find what Setup made by its names, and need no actions.
func (c *Config) Remove([]backends.Action) ([]backends.Step, error) {
	p, err := c.plan(nil)
	if err != nil {
		return nil, err
	}
	steps := []backends.Step{{
		Name:  "remove-vault.sh",
		Title: "Remove what setup made in Vault, with its logins: stop the issuer, and run with sh as a Vault admin",
	}}
	switch {
	case p.MySQL:
		steps = append(steps, backends.Step{
			Name:  "remove-database.sh",
			Title: "Then drop the roles and Vault's account: run with sh, followed by an admin's options for " + c.Engine,
		})
	case p.Postgres:
		steps = append(steps, backends.Step{
			Name:  "remove-database.sql",
			Title: "Then drop the groups and Vault's account: run with psql in the database as a superuser",
		})
	}
	return p.print(steps)
}

// print fills in each step's text from the template of its name.
func (p plan) print(steps []backends.Step) ([]backends.Step, error) {
	// The delimiters are [[ ]], because the output holds Vault's own {{ }} templates.
	templates := template.Must(template.New("").Delims("[[", "]]").Funcs(template.FuncMap{
		"join":           strings.Join,
		"shell":          func(text any) string { return shell.Quote(fmt.Sprint(text)) },
		"table":          func(name string) string { return `"` + strings.ReplaceAll(name, ".", `"."`) + `"` },
		"mysqlTable":     func(name string) string { return mysqlTable(p.Database.qualify(name)) },
		"wholeSeconds":   func(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) },
		"plan":           func() plan { return p },
		"connections":    func() int { return connectionsPerLogin },
		"mountMark":      func() string { return mountMark },
		"restrictPublic": func() string { return strings.TrimSpace(pgguard.RestrictPublic) },
		"restorePublic":  func() string { return strings.TrimSpace(pgguard.RestorePublic) },
	}).ParseFS(setupFiles, "setup/*"))
	for i := range steps {
		var text strings.Builder
		if err := templates.ExecuteTemplate(&text, steps[i].Name+".tmpl", p); err != nil {
			return nil, err
		}
		steps[i].Text = text.String()
	}
	return steps, nil
}
