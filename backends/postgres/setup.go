package postgres

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/template"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/internal/pgguard"
	"github.com/jitissuer/jit-issuer/binding"
)

//go:embed setup
var setupFiles embed.FS

// wildcardMark stands for any value of an argument that is not an enum, and becomes % in a LIKE pattern. No name can
// hold it.
const wildcardMark = "\x00"

// ourPolicies matches the names of the policies that the setup of any account makes.
const ourPolicies = `^jit_issuer_as_before|_rows_[0-9a-f]{24}$`

var likeEscaper = strings.NewReplacer(`\`, `\\`, `%`, `\%`, `_`, `\_`, wildcardMark, `%`)

// script is what the templates print.
type script struct {
	Account, Grantor, Database string
	LastMaker                  int
	// Wanted is rows of SQL values, and Limited the patterns of the tables among them that have rows.
	Wanted, Limited []string
	Settings        []string
	RestrictPublic  bool
}

// Setup returns the script that prepares the database. It can be applied again.
func (c *Config) Setup(actions []backends.Action) ([]backends.Step, error) {
	s := script{RestrictPublic: c.RestrictPublic}
	for _, action := range actions {
		grant, ok := action.Grant.(*loginGrant)
		if !ok {
			continue
		}
		s.Settings = slices.AppendSeq(s.Settings, maps.Keys(grant.Settings))
		for _, t := range grant.Tables {
			if err := s.add(t, &action.Action); err != nil {
				return nil, fmt.Errorf("action %s: %w", action.Name, err)
			}
		}
	}
	for _, list := range []*[]string{&s.Wanted, &s.Limited, &s.Settings} {
		*list = slices.Compact(slices.Sorted(slices.Values(*list)))
	}
	text, err := c.print("database.sql", s)
	if err == nil && len(s.Wanted) == 0 {
		err = errors.New("no action uses this backend; add one with grant: {tables: [{name: TABLE}]}")
	}
	if err != nil {
		return nil, err
	}
	return []backends.Step{{
		Name: "database.sql", Text: text,
		Title: fmt.Sprintf("The issuer's account, its rights and the row policies: "+
			"run in database %s as an owner of it and its tables who has CREATEROLE, "+
			`then give the account the password in password_file with psql's \password %s`, c.database, c.account),
	}}, nil
}

// Remove implements backends.Remover.
func (c *Config) Remove([]backends.Action) ([]backends.Step, error) {
	text, err := c.print("remove.sql", script{})
	if err != nil {
		return nil, err
	}
	return []backends.Step{{
		Name: "remove.sql", Text: text,
		Title: fmt.Sprintf("Undoes setup: end the backend's leases and stop the issuer, "+
			"then run in database %s as the role that ran setup", c.database),
	}}, nil
}

func (c *Config) print(name string, s script) (string, error) {
	if err := c.Validate(); err != nil {
		return "", err
	}
	s.Account, s.Grantor = string(c.account), c.account.grantor()
	s.Database, s.LastMaker = pgguard.Literal(c.database), makers-1
	templates := template.Must(template.New("").Funcs(template.FuncMap{
		"join": strings.Join, "quoteSetting": quoteSetting,
		"ourPolicies":    func() string { return ourPolicies },
		"openToPublic":   func() string { return pgguard.Open },
		"restrictPublic": func() string { return pgguard.RestrictPublic },
		"restorePublic":  func() string { return pgguard.RestorePublic },
	}).ParseFS(setupFiles, "setup/*"))
	var text strings.Builder
	err := templates.ExecuteTemplate(&text, name+".tmpl", s)
	return text.String(), err
}

// add notes each LIKE pattern of tables that a rule can select.
func (s *script) add(t tableRule, action *binding.Action) error {
	args := binding.Args{}
	for _, arg := range action.Args {
		args[arg.Name] = wildcardMark
		if arg.Type == binding.Enum {
			values := make([]any, len(arg.Values))
			for i, value := range arg.Values {
				values[i] = value
			}
			args[arg.Name] = values
		}
	}
	// Schema and name share one template, so that an argument in both gets the same value. A newline separates them,
	// since no name holds one.
	both, err := binding.ParseTemplate(cmp.Or(t.Schema, "public")+"\n"+t.Name, action)
	if err != nil {
		return err
	}
	patterns, err := both.Expand(args, verbatim)
	for _, pattern := range patterns {
		column, key := "NULL", "NULL"
		if t.Rows != nil {
			column, key = pgguard.Literal(t.Rows.Column), pgguard.Literal(policyKey(t.Rows.Column, t.parent != nil))
			s.Limited = append(s.Limited, strings.NewReplacer("\n", ".", wildcardMark, "*").Replace(pattern))
		}
		schema, name, _ := strings.Cut(likeEscaper.Replace(pattern), "\n")
		s.Wanted = append(s.Wanted, fmt.Sprintf("(%s, %s, '{%s}', %s, %s)", pgguard.Literal(schema),
			pgguard.Literal(name), strings.Join(t.privileges, ","), column, key))
	}
	return err
}
