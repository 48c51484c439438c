package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/term"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
)

// console is what a command works with. Results go to out; logs, progress and remarks go to err.
//
// As with a bufio.Writer, once a write to out has failed, every later one returns that error. The command then fails,
// so none needs checking unless it should stop the work.
type console struct {
	in       io.Reader
	out, err io.Writer
	node     *heatsink.Client // nil unless the command has serverFlags
	asJSON   bool
	failed   error
}

// linef prints one line of a result, with control characters escaped.
func (c *console) linef(format string, args ...any) error {
	if c.failed == nil {
		_, c.failed = fmt.Fprintln(c.out, apiv1.Printable(fmt.Sprintf(format, args...)))
	}
	return c.failed
}

// lines prints several.
func (c *console) lines(lines []string) error {
	for _, line := range lines {
		c.linef("%s", line)
	}
	return c.failed
}

// heading prints a blank line, a heading, and the items indented below it.
func (c *console) heading(text string, items ...string) {
	c.linef("")
	c.linef("%s", text)
	for _, item := range items {
		c.linef("  %s", item)
	}
}

// notef prints one line for the person at the terminal, with control characters escaped.
func (c *console) notef(format string, args ...any) {
	_, _ = fmt.Fprintln(c.err, apiv1.Printable(fmt.Sprintf(format, args...)))
}

// notes prints one for each of the texts.
func (c *console) notes(format string, texts []string) {
	for _, text := range texts {
		c.notef(format, text)
	}
}

// json prints v on one line, so that repeated calls give JSON Lines.
func (c *console) json(v any) error {
	enc := json.NewEncoder(c.out)
	enc.SetEscapeHTML(false)
	c.failed = cmp.Or(c.failed, enc.Encode(v))
	return c.failed
}

// result prints a request's answer as JSON, unless the request failed.
func (c *console) result(v any, err error) error {
	if err != nil {
		return err
	}
	return c.json(v)
}

// show prints an answer unless the request failed: as JSON with --json, and otherwise through layOut.
func show[T any](con *console, answer T, err error, layOut func(*console, T)) error {
	if err != nil || con.asJSON {
		return con.result(answer, err)
	}
	layOut(con, answer)
	return con.failed
}

// done reports a change unless it failed: as result with --json, and otherwise as a sentence.
func (c *console) done(err error, result any, format string, args ...any) error {
	if err != nil || c.asJSON {
		return c.result(result, err)
	}
	return c.linef(format, args...)
}

// table prints columns that are aligned to the left. A nil header is left out.
func (c *console) table(header []string, rows [][]string) error {
	if header != nil {
		rows = slices.Insert(rows, 0, header)
	}
	return c.lines(grid(strings.Repeat("l", len(rows[0])), rows))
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
	c.linef("")
	return c.table(header, rows)
}

// grid escapes the cells of rows, and aligns them. align has an l or an r for each column.
func grid(align string, rows [][]string) []string {
	widths := make([]int, len(align))
	for _, row := range rows {
		for i := range row {
			row[i] = apiv1.Printable(row[i])
			widths[i] = max(widths[i], ansi.StringWidth(row[i]))
		}
	}
	lines := make([]string, len(rows))
	for n, row := range rows {
		for i, cell := range row {
			padding := strings.Repeat(" ", widths[i]-ansi.StringWidth(cell))
			if align[i] == 'r' {
				row[i] = padding + cell
			} else {
				row[i] = cell + padding
			}
		}
		lines[n] = strings.TrimRight(strings.Join(row, "  "), " ")
	}
	return lines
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
func (c *console) paragraph(label, text string) {
	const width = 96
	line := fmt.Sprintf("  %-8s", label)
	for word := range strings.FieldsSeq(text) {
		if len(line)+len(word) >= width {
			c.linef("%s", line)
			line = fmt.Sprintf("  %-8s", "")
		}
		line += " " + word
	}
	c.linef("%s", line)
}
