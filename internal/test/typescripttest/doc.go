// Package typescripttest runs the TypeScript package's checks and tests, its page of the manual and its example,
// against the real server. It has only tests.
package typescripttest
