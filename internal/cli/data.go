package cli

// dataCommands are the commands for tables, snapshots, IDs and traces.
type dataCommands struct{}
