// Package harness runs other programs with just-in-time credentials: one tool call ([Exec]) or a whole agent ([Run]).
// It also holds the credential helpers, shims and hooks that the agent's tools call, and its MCP server ([ServeMCP]).
//
// A program gets only the variables that are known to hold no secret, those that the user names, and its credentials.
// Unless the user turns confinement off or accepts a gap in it, the program cannot read the issuer's files or the
// user's own credentials in their usual places. Its leases are released however it ends, or else the user is told.
//
// A run is a list of steps, in run.go, that build up a launch. The same binary also runs inside it, as the shims,
// helpers and hooks, which reach the run only through its broker.
package harness
