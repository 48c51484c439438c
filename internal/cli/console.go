package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/charmbracelet/x/term"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
)

// console is what a command works with. Results go to out; logs, progress
// and remarks go to err.
type console struct {
	in       io.Reader
	out, err io.Writer
	node     *heatsink.Client // nil unless the command has serverFlags
}

// linef prints one line of a result, with control characters escaped.
func (c *console) linef(format string, args ...any) error {
	_, err := fmt.Fprintln(c.out, apiv1.Printable(fmt.Sprintf(format, args...)))
	return err
}

// lines prints several.
func (c *console) lines(lines []string) error {
	for _, line := range lines {
		if err := c.linef("%s", line); err != nil {
			return err
		}
	}
	return nil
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

// result prints a request's answer as JSON, unless the request failed.
func (c *console) result(v any, err error) error {
	if err != nil {
		return err
	}
	return c.json(v)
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

// list is table, or with no rows a note that says so.
func (c *console) list(header []string, rows [][]string, none string) error {
	if len(rows) == 0 {
		c.notef("%s", none)
		return nil
	}
	return c.table(header, rows)
}

// section prints a further table after a blank line, unless it has no rows.
func (c *console) section(header []string, rows [][]string) error {
	if len(rows) == 0 {
		return nil
	}
	return cmp.Or(c.linef(""), c.table(header, rows))
}

// withoutColumn deletes a column from rows.
func withoutColumn(rows [][]string, column int) [][]string {
	for i, row := range rows {
		rows[i] = slices.Delete(row, column, column+1)
	}
	return rows
}

// isTerminal reports whether one of a console's streams is a terminal.
func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(f.Fd())
}

// paragraph wraps text in a column to the right of its label.
func paragraph(label, text string) []string {
	const width = 96
	lines := []string{fmt.Sprintf("  %-8s", label)}
	for word := range strings.FieldsSeq(text) {
		if len(lines[len(lines)-1])+len(word) >= width {
			lines = append(lines, fmt.Sprintf("  %-8s", ""))
		}
		lines[len(lines)-1] += " " + word
	}
	return lines
}
