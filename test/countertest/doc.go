// Package countertest holds the tests of packages counter and rollup that need real
// servers. They are in one package so that each server starts once.
package countertest
