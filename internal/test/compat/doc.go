// Package compat holds the tests that keep a release's promises: that what it stored still opens, that its clients
// still work, and that its names, routes, flags and config keys still exist.
// CONTRIBUTING.md says when and how to record them.
package compat
