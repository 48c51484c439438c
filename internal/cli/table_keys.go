package cli

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/spreadid"
	"github.com/heatsink/heatsink/table"
)

// idBytes is the length of a spreading ID as a key.
const idBytes = 8

// keyedTableArg is embedded by every command that takes the keys of rows.
type keyedTableArg struct {
	tableArg
	IDKeys bool `name:"id-keys" help:"Keys are decimal IDs, each stored as eight bytes, to suit --id-regions."`
}

func rowKey(text string) []byte { return []byte(apiv1.UnescapeKey(text)) }

// key returns the bytes that an argument stands for in t.
func (a *keyedTableArg) key(ctx context.Context, t *table.Table, text string) ([]byte, error) {
	if !a.IDKeys && strings.Contains(text, `\x`) {
		return rowKey(text), nil
	}
	key, err := a.textKey(ctx, t, text)
	return []byte(key), err
}

// textKey is key for text that has no escapes.
func (a *keyedTableArg) textKey(ctx context.Context, t *table.Table, text string) (string, error) {
	switch {
	case a.IDKeys:
		id, err := spreadid.Parse(strings.TrimSpace(text))
		return string(id.Key()), err
	case a.notForIDs || len(text) <= idBytes || strings.Trim(text, "0123456789") != "":
		return text, nil
	}
	// As text, every decimal ID would fall in one region, and no get by ID would find it.
	heat, err := t.Heat(ctx, 0)
	if err == nil && splitForIDs(heat.Regions) {
		return "", fmt.Errorf(`key %.40s is a number, and the table is split for IDs of eight bytes; `+
			`add --id-keys, or write \x%x%.39s to mean the text (in a file, with --escaped-keys)`,
			text, text[0], text[1:])
	}
	a.notForIDs = err == nil
	return text, err
}

// splitForIDs reports whether a region starts where --id-regions would start one:
// at a counter of up to 16 bits, and then zeros.
func splitForIDs(regions []table.Region) bool {
	return slices.ContainsFunc(regions, func(r table.Region) bool {
		return len(r.Start) == idBytes && r.Start[0] < 0x80 && bytes.HasSuffix(r.Start, make([]byte, idBytes-3))
	})
}

// rowArg is embedded by every command on one row.
type rowArg struct {
	keyedTableArg
	Key string `arg:"" help:"The row's key; \\xNN is a byte."`
}

func (a *rowArg) withRow(ctx context.Context, given *table.Salt, use func(t *table.Table, key []byte) error) error {
	return a.withTable(ctx, given, func(t *table.Table) error {
		key, err := a.key(ctx, t, a.Key)
		if err != nil {
			return err
		}
		return use(t, key)
	})
}
