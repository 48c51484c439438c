package cli

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
)

// topPage lays out a Top as lines of styled text. All that came from the server is escaped here.
type topPage struct {
	top   heatsink.Top
	sort  string
	width int
}

// plain returns the whole page, without styles.
func (p topPage) plain() string {
	return ansi.Strip(strings.Join(append(p.summary(math.MaxInt), p.keys()...), "\n"))
}

// summary returns what stands above the keys, with at most maxRows nodes, notices and shards.
func (p topPage) summary(maxRows int) []string {
	lines := []string{p.headline()}
	notices := human.Notices(p.top.Nodes)
	told := func(notice string) bool { return strings.Contains(notice, p.top.Partial) }
	if p.top.Partial != "" && !slices.ContainsFunc(notices, told) {
		notices = slices.Insert(notices, 0, p.top.Partial)
	}
	for _, notice := range clipRows(notices, maxRows) {
		for line := range strings.SplitSeq(ansi.Wordwrap("! "+apiv1.Printable(notice), p.width, ""), "\n") {
			lines = append(lines, ansi.Style{}.ForegroundColor(ansi.Yellow).Styled(line))
		}
	}
	lines = slices.Concat(lines, []string{""}, p.apps(maxRows))
	if len(p.top.Nodes) > 1 {
		lines = append(lines, p.nodes(maxRows)...)
	}
	return slices.Concat(lines, p.shards(maxRows), p.tenants(maxRows), p.commands(maxRows), p.slowCalls(maxRows))
}

func (p topPage) headline() string {
	if len(p.top.Nodes) == 0 {
		return "This node runs no Redis proxy; only Go programs that report are shown."
	}
	total := p.top.Total
	var modes []string
	var savedTotal uint64
	for _, node := range p.top.Nodes {
		if !slices.Contains(modes, node.Mode) {
			modes = append(modes, node.Mode)
		}
		savedTotal += node.SavedTotal
	}
	parts := []string{apiv1.Printable(strings.Join(modes, "+")), human.Count(total.Requests) + " requests/s"}
	if !p.onlyObserves() {
		parts = append(parts, fmt.Sprintf("%s/s saved (%s), %s in all",
			human.Count(total.Saved), human.Percent(total.Saved, total.Requests), human.Count(float64(savedTotal))))
	}
	if slices.Contains(modes, apiv1.ModeObserve) {
		parts = append(parts, fmt.Sprintf("would save %s/s (%s)",
			human.Count(total.WouldSave), human.Percent(total.WouldSave, total.Requests)))
	}
	if len(p.top.Shards) > 1 && p.top.Skew > 0 {
		parts = append(parts, fmt.Sprintf("skew %.1f", p.top.Skew))
	}
	if len(p.top.Shards) > 1 && total.Spent() >= notableCost {
		parts = append(parts, fmt.Sprintf("skew by cost %.1f", p.top.CostSkew))
	}
	return ansi.Style{}.Bold().Styled(strings.Join(parts, "   "))
}

func (p topPage) onlyObserves() bool {
	acts := func(n heatsink.Node) bool { return n.Mode != apiv1.ModeObserve }
	return len(p.top.Nodes) > 0 && !slices.ContainsFunc(p.top.Nodes, acts)
}

func (p topPage) nodes(maxRows int) []string {
	rows := [][]string{{"NODE", "MODE", "CLIENTS", "REQ/S", "SAVED/S"}}
	for _, n := range p.top.Nodes {
		clients := fmt.Sprint(n.Clients)
		rows = append(rows, []string{n.Name, n.Mode, clients, human.Count(n.Requests), human.Count(n.Saved)})
	}
	return topSection("llrrr", rows, maxRows)
}

func (p topPage) shards(maxRows int) []string {
	shards := slices.Clone(p.top.Shards)
	if len(shards) > maxRows { // those left out must be the quiet ones
		busiestFirst := func(a, b heatsink.ShardLoad) int { return cmp.Compare(b.Reaching(), a.Reaching()) }
		slices.SortStableFunc(shards, busiestFirst)
	}
	most := 0.0
	for _, s := range shards {
		most = max(most, s.Requests)
	}
	rows := [][]string{{"SHARD", "REQ/S", "TO REDIS/S", "█ to Redis  ░ saved"}}
	for _, s := range shards {
		reaching, bar := human.Count(s.Reaching()), human.Bar(s.Reaching(), s.Requests, most)
		if s.Down {
			reaching, bar = "0", "down"
		}
		rows = append(rows, []string{s.Name, human.Count(s.Requests), reaching, bar})
	}
	return topSection("lrrl", rows, maxRows)
}

// keys returns a heading and a line for each key. The key comes last, so that a long one pushes nothing away.
func (p topPage) keys() []string {
	if len(p.top.Keys) == 0 {
		return []string{"No key was read or written in the last second."}
	}
	figures := p.keyFigures()
	var heading []string
	for _, f := range figures {
		heading = append(heading, f.heading)
	}
	rows := [][]string{append(heading, "SHARD", "ACTION", "KEY")}
	for _, k := range p.top.Keys {
		var row []string
		for _, f := range figures {
			row = append(row, f.text(k.Load))
		}
		if k.Truncated {
			k.Key += "…"
		}
		rows = append(rows, append(row, k.Shard, cmp.Or(human.KeyAction(k), "-"), cmp.Or(k.Key, `""`)))
	}
	lines := headedGrid(strings.Repeat("r", len(figures))+"lll", rows)
	for i, k := range p.top.Keys {
		if k.Hot {
			lines[i+1] = ansi.Style{}.Bold().ForegroundColor(ansi.Red).Styled(lines[i+1])
		}
	}
	return lines
}

type keyFigure struct {
	heading string
	of      func(heatsink.Load) float64
}

func (f keyFigure) text(l heatsink.Load) string {
	if f.heading == "COST" {
		return human.Cost(f.of(l))
	}
	return human.Count(f.of(l))
}

func keyFigureOf(sort string) keyFigure {
	return map[string]keyFigure{
		"requests": {"REQ/S", func(l heatsink.Load) float64 { return l.Requests }},
		"reads":    {"READS/S", func(l heatsink.Load) float64 { return l.Reads }},
		"writes":   {"WRITES/S", func(l heatsink.Load) float64 { return l.Writes }},
		"bytes":    {"BYTES/S", func(l heatsink.Load) float64 { return l.Bytes }},
		"cost":     {"COST", func(l heatsink.Load) float64 { return l.Cost }},
	}[sort]
}

// keyFigures returns the columns of numbers. On a narrow screen the sorted one stands for the rest.
func (p topPage) keyFigures() []keyFigure {
	saved := keyFigure{"SAVED/S", func(l heatsink.Load) float64 { return l.Saved }}
	if p.onlyObserves() {
		saved = keyFigure{"WOULD SAVE/S", func(l heatsink.Load) float64 { return l.WouldSave }}
	}
	if p.width < 100 {
		return []keyFigure{keyFigureOf(p.sort), saved}
	}
	figures := []keyFigure{keyFigureOf("reads"), keyFigureOf("writes"), keyFigureOf("bytes"), saved}
	if p.showsCost() {
		figures = append(figures, keyFigureOf("cost"))
	}
	return figures
}

// headedGrid is a grid whose first row is the heading.
func headedGrid(align string, rows [][]string) []string {
	lines := grid(align, rows)
	lines[0] = ansi.Style{}.Faint().Styled(lines[0])
	return lines
}

// topSection is a grid with at most maxRows below its heading, and a blank line. Without rows it is nothing.
func topSection(align string, rows [][]string, maxRows int) []string {
	if len(rows) == 1 {
		return nil
	}
	lines := headedGrid(align, rows)
	return slices.Concat(lines[:1], clipRows(lines[1:], maxRows), []string{""})
}

func clipRows(rows []string, limit int) []string {
	if len(rows) <= limit {
		return rows
	}
	return append(rows[:limit-1:limit-1], fmt.Sprintf("and %d more", len(rows)-limit+1))
}

func (p topPage) tenants(maxRows int) []string {
	rows := [][]string{{"COST", "REQ/S", "BYTES/S", "OF ALL", "OF EACH SHARD", "CAP", "TENANT"}}
	for _, t := range apiv1.FirstTenants(p.top.Tenants, maxRows) {
		rows = append(rows, []string{
			human.Cost(t.Cost), human.Count(t.Requests), human.Count(t.Bytes), human.Percent(t.Share, 1),
			shardShares(t), capState(t), t.Tenant,
		})
	}
	if !p.showsCost() {
		return topSection("rrrlll", withoutColumn(rows, 0), maxRows)
	}
	return topSection("rrrrlll", rows, maxRows)
}
