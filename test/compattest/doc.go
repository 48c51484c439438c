// Package compattest holds the current code to the released build: what that one
// stored opens whole, and nodes of both work side by side. `make compat-release` runs it.
package compattest
