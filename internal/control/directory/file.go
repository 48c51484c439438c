package directory

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/rowfile"
	"github.com/heatsink/heatsink/shard"
)

// reformatted matches an ID that a spreadsheet took for a number: 7.38529E+17,
// 42.0 or 1,042. No job would carry it in that form, and the first has lost digits.
var reformatted = regexp.MustCompile(
	`^(\d([.,]\d+)?[eE]\+\d+|\d+[.,]0+|\d{1,3}([,.'’ \x{a0}\x{202f}]\d{3})+([.,]0+)?)$`)

// ReadFile reads a table of tenants with a shell, a store or both. It also
// returns the columns that it ignored. An empty cell changes nothing.
func ReadFile(r io.Reader, dialect string) (assignments []apiv1.Assignment, ignored []string, err error) {
	file, err := rowfile.Open(r)
	if err != nil {
		return nil, nil, err
	}
	file.Dialect = dialect
	rows, err := file.Rows("tenant", "tenant_id")
	if err != nil {
		return nil, nil, err
	}
	at, unused := map[string]int{}, map[string]bool{}
	for {
		row, err := rows.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, nil, err
		}
		a, err := readRow(row, func(column string) {
			if !unused[column] {
				unused[column], ignored = true, append(ignored, column)
			}
		})
		if err != nil {
			return nil, nil, fmt.Errorf("line %d: %w", row.Line, err)
		}
		switch i, twice := at[a.Tenant]; {
		case twice && (!same(a.Shell, assignments[i].Shell) || !same(a.Store, assignments[i].Store)):
			return nil, nil, fmt.Errorf("line %d: the tenant %q has another home on line %d",
				row.Line, a.Tenant, assignments[i].Line)
		case twice:
		case len(assignments) == MaxTenants:
			return nil, nil, fmt.Errorf("line %d: the file is over the limit of %d tenants", row.Line, MaxTenants)
		default:
			at[a.Tenant], assignments = len(assignments), append(assignments, a)
		}
	}
	if len(assignments) == 0 {
		return nil, nil, errors.New("the file has a header but no tenant")
	}
	return assignments, ignored, nil
}

func readRow(row rowfile.Row, ignore func(column string)) (apiv1.Assignment, error) {
	a := apiv1.Assignment{Tenant: strings.TrimSpace(row.Key), Line: row.Line}
	if err := shard.CheckTenant(a.Tenant); err != nil {
		return a, err
	}
	if reformatted.MatchString(a.Tenant) {
		return a, fmt.Errorf("the tenant %q looks like an ID that a spreadsheet formatted as a number; "+
			"format the column as text and export it again or, if that is its name, use tenant assign", a.Tenant)
	}
	// Tenants are compared byte for byte, so a lookalike would match no job.
	oddSpace := func(c rune) bool { return c != ' ' && unicode.IsSpace(c) }
	if !norm.NFC.IsNormalString(a.Tenant) || strings.ContainsFunc(a.Tenant, oddSpace) {
		return a, fmt.Errorf("the tenant %+q has a special space or a separate accent; "+
			"retype it or, if jobs name it so, use tenant assign", a.Tenant)
	}
	columns, cells := []string{"shell", "store"}, []**string{&a.Shell, &a.Store}
	for _, field := range row.Fields {
		switch i, value := rowfile.Find(columns, []string{field.Name}), strings.TrimSpace(field.Value); {
		case i < 0:
			ignore(field.Name)
		case value == "":
		case *cells[i] != nil:
			return a, fmt.Errorf("two columns give the %s", columns[i])
		default:
			*cells[i] = &value
		}
	}
	if !slices.ContainsFunc(cells, func(cell **string) bool { return *cell != nil }) {
		return a, fmt.Errorf("the tenant %q has nothing in a column named shell or store", a.Tenant)
	}
	return a, nil
}

func same(a, b *string) bool { return a == b || a != nil && b != nil && *a == *b }
