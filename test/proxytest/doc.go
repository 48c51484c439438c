// Package proxytest holds the proxy to its promises from the outside: its tests
// run `heatsink serve` as a process in front of real Redis servers, and know it
// only by its configuration and its sockets. docs/design/testing.md describes them.
package proxytest
