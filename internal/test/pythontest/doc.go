// Package pythontest runs the Python package's checks and tests against the real server. It has only tests.
package pythontest
