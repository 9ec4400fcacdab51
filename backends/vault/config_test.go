package vault

import (
	"errors"
	"slices"
	"testing"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/vaultclient"
)

func TestValidate(t *testing.T) {
	valid := func() *Config {
		return &Config{Address: "https://vault.example.com", TokenFile: "token", Database: &database{Host: "db.example.com", Name: "shop", CAFile: "ca.pem"}}
	}
	c := valid()
	expect.OK(t, c.Validate())
	if c.Mount != "database" || c.Database.Port != 5432 || c.Database.SSLMode != "verify-full" {
		t.Errorf("the defaults are %+v and %+v", c, c.Database)
	}
	for phrase, change := range map[string]func(*Config){
		"address: is missing":   func(c *Config) { c.Address = "" },
		"plain HTTP":            func(c *Config) { c.Address = "http://vault.example.com" },
		"exactly one":           func(c *Config) { c.TokenFile = "" },
		"one way to log in":     func(c *Config) { c.AppRole = &vaultclient.AppRole{RoleID: "r", SecretIDFile: "s"} },
		"secret_id_file":        func(c *Config) { c.TokenFile, c.AppRole = "", &vaultclient.AppRole{RoleID: "r"} },
		"kubernetes.role":       func(c *Config) { c.TokenFile, c.Kubernetes = "", &vaultclient.Kubernetes{} },
		"mount:":                func(c *Config) { c.Mount = "database/../sys" },
		"namespace:":            func(c *Config) { c.Namespace = "a\r\nb" },
		"token_role:":           func(c *Config) { c.TokenRole = "*" },
		"database.host":         func(c *Config) { c.Database.Host = "db:5432" },
		"database.port":         func(c *Config) { c.Database.Port = 70000 },
		"database.name":         func(c *Config) { c.Database.Name = "" },
		"database.ca_file":      func(c *Config) { c.Database.CAFile, c.Database.SSLMode = "ca.pem", "require" },
		"engine:":               func(c *Config) { c.Engine = "oracle" },
		"restrict_public:":      func(c *Config) { c.Engine, c.RestrictPublic = "mysql", true },
		"is not a name":         func(c *Config) { c.Engine, c.Database.Name = "mariadb", "shop`; DROP" },
		"database.tool_address": func(c *Config) { c.Database.ToolAddress = "pooler" },
		"database.sslmode":      func(c *Config) { c.Database.SSLMode = "on" },
	} {
		c := valid()
		change(c)
		expect.Error(t, c.Validate(), phrase)
	}
}

func TestEachEngineHasItsPort(t *testing.T) {
	for e, want := range map[engine]string{enginePostgres: "5432", engineMySQL: "3306", engineOther: ""} {
		for _, told := range []engine{"", e} {
			d := &database{Host: "db.example.com", Name: "shop"}
			expect.OK(t, errors.Join(d.validate(told), d.validate(told)))
			if got := d.connection(e)["port"]; got != want {
				t.Errorf("%s, with engine %q in the config, has port %q", e, told, got)
			}
		}
	}
}

func TestGrantPlacesOnlyEnums(t *testing.T) {
	action := &binding.Action{Name: "a", Args: []binding.Arg{
		{Name: "region", Type: binding.Enum, Values: []string{"eu", "us"}},
		{Name: "text", Type: binding.String},
		{Name: "several", Type: binding.Enum, Values: []string{"a"}, List: true},
		{Name: "sly", Type: binding.Enum, Values: []string{"a", "../../sys"}},
	}}
	grant := roleGrant{Role: "read-{region}"}
	if used, err := grant.Compile(action); err != nil || !slices.Equal(used, []string{"region"}) {
		t.Fatalf("Compile gave %v, %v", used, err)
	}
	if got, err := grant.Render(binding.Args{"region": "eu"}); string(got) != `{"role":"read-eu"}` {
		t.Errorf("Render gave %s, %v", got, err)
	}
	_, err := grant.Render(binding.Args{"region": "all"})
	expect.Error(t, err, "select no role")

	for phrase, grant := range map[string]roleGrant{
		"role: is missing":  {},
		"make it an enum":   {Role: "{text}"},
		"not a list":        {Role: "{several}"},
		"not an argument":   {Role: "{absent}"},
		"is not a name":     {Role: "{sly}"},
		"tables[1]":         {Role: "r", Tables: []string{"orders", `x"; DROP TABLE orders; --`}},
		"place it in role":  {Role: "r", Tables: []string{"{region}"}},
		"group: \"it's\"":   {Role: "r", Group: "it's"},
		"one or the other":  {Role: "r", Group: "g", Tables: []string{"orders"}},
		"the issuer's own":  {Role: "jit-guard"},
		"statement_timeout": {Role: "r", StatementTimeout: -1},
		"needs tables":      {Role: "r", Privileges: []string{"select"}},
		"privileges[0]: \"": {Role: "r", Tables: []string{"orders"}, Privileges: []string{"all"}},
	} {
		_, err := grant.Compile(action)
		expect.Error(t, err, phrase)
	}
}
