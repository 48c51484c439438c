package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/charmbracelet/x/term"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// console is a command's standard streams. Results go to out; logs, progress
// and remarks go to err.
type console struct {
	in       io.Reader
	out, err io.Writer
}

// linef prints one line of a result, with control characters escaped.
func (c *console) linef(format string, args ...any) error {
	_, err := fmt.Fprintln(c.out, apiv1.Printable(fmt.Sprintf(format, args...)))
	return err
}

// notef prints one line for the person at the terminal, with control characters escaped.
func (c *console) notef(format string, args ...any) {
	_, _ = fmt.Fprintln(c.err, apiv1.Printable(fmt.Sprintf(format, args...)))
}

// json prints v on one line, so that repeated calls give JSON Lines.
func (c *console) json(v any) error {
	enc := json.NewEncoder(c.out)
	enc.SetEscapeHTML(false)
	return enc.Encode(v)
}

// table prints aligned columns, with control characters escaped. A nil header is left out.
func (c *console) table(header []string, rows [][]string) error {
	w := tabwriter.NewWriter(c.out, 0, 0, 2, ' ', 0)
	if header != nil {
		rows = append([][]string{header}, rows...)
	}
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = apiv1.Printable(cell)
		}
		if _, err := fmt.Fprintln(w, strings.TrimRight(strings.Join(cells, "\t"), "\t")); err != nil {
			return err
		}
	}
	return w.Flush()
}

// isTerminal reports whether one of a console's streams is a terminal.
func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(f.Fd())
}
