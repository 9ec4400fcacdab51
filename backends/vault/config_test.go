package vault_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/vault"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/expect"
	"github.com/jitissuer/jit-issuer/internal/vaultclient"
	"github.com/jitissuer/jit-issuer/internal/vaulttest"
)

func TestValidate(t *testing.T) {
	valid := func() *vault.Config {
		return &vault.Config{Address: "https://vault.example.com", TokenFile: "token", Database: &vault.Database{Host: "db.example.com", Name: "shop", CAFile: "ca.pem"}}
	}
	c := valid()
	expect.OK(t, c.Validate())
	if c.Mount != "database" || c.Database.Port != 5432 || c.Database.SSLMode != "verify-full" {
		t.Errorf("the defaults are %+v and %+v", c, c.Database)
	}
	for phrase, change := range map[string]func(*vault.Config){
		"address: is missing": func(c *vault.Config) { c.Address = "" },
		"plain HTTP":          func(c *vault.Config) { c.Address = "http://vault.example.com" },
		"exactly one":         func(c *vault.Config) { c.TokenFile = "" },
		"one way to log in":   func(c *vault.Config) { c.AppRole = &vaultclient.AppRole{RoleID: "r", SecretIDFile: "s"} },
		"secret_id_file":      func(c *vault.Config) { c.TokenFile, c.AppRole = "", &vaultclient.AppRole{RoleID: "r"} },
		"kubernetes.role":     func(c *vault.Config) { c.TokenFile, c.Kubernetes = "", &vaultclient.Kubernetes{} },
		"mount:":              func(c *vault.Config) { c.Mount = "database/../sys" },
		"namespace:":          func(c *vault.Config) { c.Namespace = "a\r\nb" },
		"token_role:":         func(c *vault.Config) { c.TokenRole = "*" },
		"database.host":       func(c *vault.Config) { c.Database.Host = "db:5432" },
		"database.port":       func(c *vault.Config) { c.Database.Port = 70000 },
		"database.name":       func(c *vault.Config) { c.Database.Name = "" },
		"database.ca_file":    func(c *vault.Config) { c.Database.CAFile, c.Database.SSLMode = "ca.pem", "require" },
		"database.sslmode":    func(c *vault.Config) { c.Database.SSLMode = "on" },
	} {
		c := valid()
		change(c)
		expect.Error(t, c.Validate(), phrase)
	}
}

func TestGrantPlacesOnlyEnums(t *testing.T) {
	action := &binding.Action{Name: "a", Args: []binding.Arg{
		region,
		{Name: "text", Type: binding.String},
		{Name: "several", Type: binding.Enum, Values: []string{"a"}, List: true},
		{Name: "sly", Type: binding.Enum, Values: []string{"a", "../../sys"}},
	}}
	grant := vault.Grant{Role: "read-{region}"}
	if used, err := grant.Compile(action); err != nil || !slices.Equal(used, []string{"region"}) {
		t.Fatalf("Compile gave %v, %v", used, err)
	}
	if got, err := grant.Render(binding.Args{"region": "eu"}); string(got) != `{"role":"read-eu"}` {
		t.Errorf("Render gave %s, %v", got, err)
	}
	_, err := grant.Render(binding.Args{"region": "all"})
	expect.Error(t, err, "select no role")

	for phrase, grant := range map[string]vault.Grant{
		"role: is missing":  {},
		"make it an enum":   {Role: "{text}"},
		"not a list":        {Role: "{several}"},
		"not an argument":   {Role: "{absent}"},
		"is not a name":     {Role: "{sly}"},
		"tables[1]":         {Role: "r", Tables: []string{"orders", `x"; DROP TABLE orders; --`}},
		"place it in role":  {Role: "r", Tables: []string{"{region}"}},
		"group: \"it's\"":   {Role: "r", Group: "it's"},
		"one or the other":  {Role: "r", Group: "g", Tables: []string{"orders"}},
		"needs tables":      {Role: "r", Privileges: []string{"select"}},
		"privileges[0]: \"": {Role: "r", Tables: []string{"orders"}, Privileges: []string{"all"}},
	} {
		_, err := grant.Compile(action)
		expect.Error(t, err, phrase)
	}
}

func TestDatabaseSetting(t *testing.T) {
	t.Parallel()
	s := stack{vaulttest.Start(t)}
	config := s.Config()
	b := open(t, config)
	cred := issue(t, b, vaulttest.Role)
	want := map[string]string{"host": "127.0.0.1", "port": s.Postgres.Addr[len("127.0.0.1:"):], "database": "shop", "sslmode": "disable"}
	if !maps.Equal(cred.Connection, want) {
		t.Errorf("the connection is %v", cred.Connection)
	}
	// This server has no TLS, so the login cannot be tried, which proves nothing.
	config = s.Config()
	config.Database.SSLMode = "require"
	mustRevoke(t, open(t, config), cred.Handle, backends.Accepted)
	mustRevoke(t, b, cred.Handle, backends.Verified)
}
