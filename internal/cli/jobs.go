package cli

// jobCommands are the commands for jobs and tenants.
type jobCommands struct{}
