package table

// Stored returns a view of t whose keys are the stored ones, salt and all.
func Stored(t *Table) *Table { return newTable(t.name, t.engine, None()) }
