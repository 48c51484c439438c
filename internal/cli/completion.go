package cli

import (
	"io"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

type completionCmd struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

func (*completionCmd) Help() string {
	return `Examples:

  source <(heatsink completion bash)
  source <(heatsink completion zsh)
  heatsink completion fish | source`
}

// completeCommand is what the scripts call, with the words up to the cursor. Where
// it offers nothing, the shell offers file names.
const completeCommand = "__complete"

func (c *completionCmd) Run(con *console) error {
	_, err := io.WriteString(con.out, map[string]string{
		"bash": `_heatsink() { COMPREPLY=($(heatsink __complete "${COMP_WORDS[@]:1:COMP_CWORD}")); }
complete -o default -F _heatsink heatsink
`,
		"zsh": `_heatsink() { compadd -- $(heatsink __complete "${(@)words[2,CURRENT]}") || _files; }
compdef _heatsink heatsink
`,
		"fish": `function __heatsink; set -l word (commandline -ct)
heatsink __complete (commandline -opc)[2..] "$word"; end
complete -c heatsink -f -n 'count (__heatsink) >/dev/null' -a '(__heatsink)'
`,
	}[c.Shell])
	return err
}

// completions returns what the last of words could become.
func completions(node *kong.Node, words []string) []string {
	if len(words) == 0 {
		return nil
	}
	var awaited *kong.Flag // whose value comes next
	for _, word := range words[:len(words)-1] {
		if awaited != nil {
			awaited = nil
			continue
		}
		if i := slices.IndexFunc(node.Children, func(c *kong.Node) bool { return c.Name == word }); i >= 0 {
			node = node.Children[i]
		}
		for _, flag := range slices.Concat(node.AllFlags(true)...) {
			if "--"+flag.Name == word && !flag.IsBool() {
				awaited = flag
			}
		}
	}

	var offers []string
	last := words[len(words)-1]
	switch {
	case awaited != nil:
		offers = awaited.EnumSlice()
	case strings.HasPrefix(last, "-"):
		for _, flag := range slices.Concat(node.AllFlags(true)...) {
			offers = append(offers, "--"+flag.Name)
		}
	case len(node.Positional) > 0:
		offers = node.Positional[0].EnumSlice()
	default:
		for _, child := range node.Children {
			offers = append(offers, child.Name)
		}
	}
	return slices.DeleteFunc(offers, func(offer string) bool { return offer == "" || !strings.HasPrefix(offer, last) })
}
