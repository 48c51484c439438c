// Package table keeps keys that follow time from overloading one region of an
// ordered store, and keeps big scans and loads off the servers that users wait on.
//
// Use it when row keys are timestamps, sequence numbers or anything else that
// grows. Get a [DB] from pebbletable (embedded) or hbasetable, and create a table
// with a [Salt]. Each key is then stored behind one byte that names its bucket,
// and each bucket starts as a region of its own.
//
// It promises:
//
//   - Callers see only their own keys, in order, whatever the salt.
//   - The salt is stored with the table, and opening with another is refused.
//   - A row changes atomically, and a write that returned is in the engine's log.
//     Calls that cover several rows, scans among them, are not atomic.
//   - Scans and bulk loads use bounded memory, and a scan that cannot go on
//     ends with an error, never early.
//   - A [Snapshot] is read from files, with no request to a region server.
//   - Both engines give the same results.
//
// Everything here is safe for concurrent use.
package table
