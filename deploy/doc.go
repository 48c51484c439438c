// Package deploy has no code. It holds the files for running Heatsink as a
// service, and the tests that install it as a user would.
package deploy
