// Package tokens makes and checks every JWT that the issuer handles: its own
// (Keyring, Authority), DPoP proofs (Key, VerifyProof), and those of identity
// providers (Providers).
//
// Only the compact form and asymmetric signatures are accepted, no kind of token
// passes as another, and an error about a token names the cause without quoting
// the token. The package keeps no record of use: replay detection is the caller's.
package tokens
