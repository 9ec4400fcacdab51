package postgres

import (
	"fmt"
	"strings"

	"github.com/jitissuer/jit-issuer/backends"
)

// refuseForeignRole stops the script before it could change the password of a person or an application.
const refuseForeignRole = `\set ON_ERROR_STOP on
\set QUIET on
SET jit_issuer.with_password = on;
DO $$ BEGIN
  IF session_user = '%[1]s' OR pg_catalog.to_regrole('"%[1]s"') IS NOT NULL AND pg_catalog.to_regrole('%[2]s') IS NULL THEN
    RAISE 'role %[1]s is not one that setup made, so its password stays; give the account in the backend''s url a new name';
  ELSIF nullif(pg_catalog.current_setting('jit_issuer.preview', true), '')::boolean THEN
    RAISE 'this script would set a password; for a preview, leave --with-password out';
  END IF;
END $$;
`

const alterAccount = `ALTER ROLE "%[1]s" PASSWORD '%[2]s';
\echo 'The account %[1]s has its rights and its password.'
`

// SetupWithPassword returns Setup's script for psql alone, which then gives the account the password in password_file.
// It holds the password's SCRAM verifier, as psql's \password would send it.
func (c *Config) SetupWithPassword(actions []backends.Action) ([]backends.Step, error) {
	steps, err := c.Setup(actions)
	if err != nil {
		return nil, err
	}
	password, err := c.PasswordFile.Secret()
	if err != nil {
		return nil, fmt.Errorf("password_file: %w", err)
	}
	// Clients normalize any other password before they hash it.
	if c.PlainPasswords || strings.ContainsFunc(password.Reveal(), func(r rune) bool { return r > '~' }) {
		return nil, fmt.Errorf("--with-password needs a password in ASCII, and a server that takes its hash; "+
			"leave it out, and set that of %s yourself", c.account)
	}
	verifier, err := scramVerifier(password, 4096)
	if err != nil {
		return nil, err
	}
	steps[0].Title = fmt.Sprintf("The issuer's account, its password and its rights: "+
		"run with psql in database %s, as an owner of it and its tables who has CREATEROLE", c.database)
	steps[0].Text = fmt.Sprintf(refuseForeignRole, c.account, c.account.grantor()) + steps[0].Text +
		fmt.Sprintf(alterAccount, c.account, verifier)
	return steps, nil
}
