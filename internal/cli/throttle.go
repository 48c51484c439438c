package cli

// throttleCommands are the throttler's commands.
type throttleCommands struct{}

// frenoFlags are the throttler's flags of the serve command.
type frenoFlags struct{}
