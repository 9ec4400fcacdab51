-- The rights on tables that the current login has, beyond PUBLIC's and those listed in $1.
SELECT privilege || ' ' || name
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, unnest('{select,insert,update,delete,truncate}'::text[]) privilege,
  format('"%s"."%s"', replace(nspname, '"', '""'), replace(relname, '"', '""')) name
WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND privilege || ' ' || name <> ALL ($1::text[])
  AND CASE WHEN privilege IN ('delete', 'truncate')
    THEN has_table_privilege(c.oid, privilege) AND NOT has_table_privilege('public', c.oid, privilege)
    ELSE has_any_column_privilege(c.oid, privilege) AND NOT has_any_column_privilege('public', c.oid, privilege) END
ORDER BY 1 LIMIT 5
