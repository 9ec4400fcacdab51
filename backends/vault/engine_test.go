package vault

import "testing"

func TestAnUnknownPluginCountsAsPostgreSQL(t *testing.T) {
	t.Parallel()
	const statements = `[CREATE USER "{{name}}" WITH PASSWORD '{{password}}']`
	for plugin, want := range map[string]engine{
		"": enginePostgres, "redshift-database-plugin": enginePostgres, "shanahan-db": enginePostgres, "postgres-on-oracle-cloud": enginePostgres,
		"mysql-aurora-database-plugin": engineMySQL, "mssql-database-plugin": engineOther, "vault-plugin-database-oracle": engineOther,
		"mongodbatlas-database-plugin": engineOther, "redis-elasticache-database-plugin": engineOther,
	} {
		if got := engineFrom(plugin, statements); got != want {
			t.Errorf("plugin %q gave %s, want %s", plugin, got, want)
		}
	}
}
