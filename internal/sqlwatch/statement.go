package sqlwatch

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
)

const (
	maxQuery = 1000 // bytes
	// maxCutQuery is less, so that a statement has one ID wherever its literals made the server cut it.
	maxCutQuery = 400
	// unreadable stands for a statement that does not lex, in which a literal could pass for anything.
	unreadable = "(unreadable)"
)

// UnreadableID is shared by all statements that do not lex.
const UnreadableID = "00000000"

// A text is a statement as a server shows it.
type text struct {
	head string
	// cut says that the statement goes on after head. Then tail is its very end, if the server gives that.
	cut  bool
	tail string
	// failed says that the server refused it, perhaps for stray quotes that turn a literal into names.
	failed bool
}

func (t text) hash() uint64 { return xxhash.Sum64String(t.head + t.tail) }

// A statement is all that is kept of a text.
type statement struct {
	Who
	jobTag    string // the comment that names its job
	tables    []string
	writes    bool
	protected string
	// exclusive says that it takes a whole table, so that others queue behind it.
	exclusive bool
}

func (d dialect) parse(t text) statement {
	tokens, got := d.lexSafely(t)
	var st statement
	var comments, words []string
	for _, tok := range tokens {
		switch tok.kind {
		case comment:
			comments = append(comments, tok.text)
		case word, symbol:
			words = append(words, strings.ToLower(tok.text))
		}
	}
	if m := lastComment.FindStringSubmatch(t.tail); m != nil {
		comments = append(comments, m[1])
	}
	st.Who = readTags(comments)
	if i := slices.IndexFunc(comments, func(c string) bool { return readTags([]string{c}).Job != "" }); i >= 0 {
		st.jobTag = strings.Clone(comments[i])
	}
	st.classify(words, comments)
	st.Query, st.QueryID = unreadable, UnreadableID
	if got != nothingSure && !t.failed {
		st.Query, st.QueryID = shape(tokens, got == wholeStatement)
	}
	return st
}

var lastComment = regexp.MustCompile(`(/\*[^*]*\*/)[\s;]*$`)

// An extent says how much of a statement some tokens are sure to be.
type extent uint8

const (
	nothingSure extent = iota
	startOnly
	wholeStatement
)

// lexSafely returns a statement's tokens, as far as they are certain.
//
// Each session has a setting for whether a backslash escapes a quote, which others cannot see. Read the wrong way,
// a literal's inside becomes its outside. So where both ways are possible, only what they agree on is kept.
func (d dialect) lexSafely(t text) ([]token, extent) {
	head := strings.ToValidUTF8(strings.ReplaceAll(t.head, "\x00", "?"), "?")
	tokens, lexes := d.lex(head)
	if strings.Contains(head, `\'`) || strings.Contains(head, `\"`) {
		d.escapes = !d.escapes
		other, otherLexes := d.lex(head)
		switch bothPossible := t.cut || lexes && otherLexes; {
		case bothPossible && !slices.Equal(tokens, other):
			return agreed(tokens, other, !t.cut), startOnly
		case !lexes:
			tokens, lexes = other, otherLexes
		}
	}
	switch {
	case t.cut && lexes && len(tokens) > 0:
		return tokens[:len(tokens)-1], startOnly // the last may be half of one
	case t.cut:
		return tokens, startOnly
	case lexes:
		return tokens, wholeStatement
	}
	return tokens, nothingSure
}

// agreed returns the start that two readings share and, if they reach the end, a comment that they share there.
func agreed(a, b []token, ended bool) []token {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	if ended && n < min(len(a), len(b)) && a[len(a)-1].kind == comment && a[len(a)-1] == b[len(b)-1] {
		return append(a[:n], a[len(a)-1])
	}
	return a[:n]
}

var (
	signed     = regexp.MustCompile(`([(,=<>] ?)[-+]\?`)
	listOfMany = regexp.MustCompile(`\?(?: ?, ?(?:\?|NULL\b|null\b))+`)
	rowsOfMany = regexp.MustCompile(`\( ?\? ?\)(?: ?, ?\( ?\? ?\))+`)
)

// shape writes tokens without comments, and with each list of values as one value.
func shape(tokens []token, whole bool) (query, id string) {
	var out strings.Builder
	for _, tok := range tokens {
		if tok.kind == space || tok.kind == comment {
			tok.text = " "
		}
		out.WriteString(tok.text)
	}
	query = signed.ReplaceAllString(strings.Join(strings.Fields(out.String()), " "), "$1?")
	query = rowsOfMany.ReplaceAllString(listOfMany.ReplaceAllString(query, "?"), "(?)")
	query = strings.TrimRight(query, "; ")
	if !whole {
		query = strings.TrimRight(shorten(query, maxCutQuery), ",(? ") + " …"
	}
	if query == "" {
		return "", ""
	}
	id = fmt.Sprintf("%08x", uint32(xxhash.Sum64String(strings.ToLower(strings.ReplaceAll(query, " ", "")))))
	if len(query) > maxQuery {
		query = shorten(query, maxQuery) + " …"
	}
	return query, id
}

func shorten(s string, size int) string { return strings.ToValidUTF8(s[:min(len(s), size)], "") }
