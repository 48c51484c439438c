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

// A text is a statement as a server shows it.
type text struct {
	head string
	// cut says that the statement goes on after head. Then tail is its very end, if the server gives that.
	cut  bool
	tail string
}

func (t text) hash() uint64 { return xxhash.Sum64String(t.head + t.tail) }

// A statement is all that is kept of a text.
type statement struct {
	Who
	tables    []string
	writes    bool
	protected string
	// exclusive says that it takes a whole table, so that others queue behind it.
	exclusive bool
}

func (d dialect) parse(t text) statement {
	tokens, whole := d.lexSafely(t)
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
	if !whole && !t.cut && len(words) == 0 {
		comments = nil
	}
	if m := lastComment.FindStringSubmatch(t.tail); m != nil {
		comments = append(comments, m[1])
	}
	st.Who = readTags(comments)
	st.classify(words, comments)
	if whole || t.cut || strings.Contains(t.head, `\`) && len(tokens) > 0 {
		st.Query, st.QueryID = shape(tokens, whole)
	} else {
		st.Query, st.QueryID = unreadable, "00000000"
	}
	return st
}

var lastComment = regexp.MustCompile(`(/\*[^*]*\*/)[\s;]*$`)

// lexSafely returns the tokens that are certain, and whether they are the whole statement.
//
// Each session has a setting for whether a backslash escapes a quote, which others cannot see. Read the wrong way,
// a literal's inside becomes its outside. So where both ways are possible, only what they agree on is kept.
func (d dialect) lexSafely(t text) (tokens []token, whole bool) {
	head := strings.ToValidUTF8(strings.ReplaceAll(t.head, "\x00", "?"), "?")
	tokens, whole = d.lex(head)
	if strings.Contains(head, `\'`) || strings.Contains(head, `\"`) {
		d.escapes = !d.escapes
		other, otherWhole := d.lex(head)
		switch {
		case !t.cut && whole && !otherWhole, slices.Equal(tokens, other):
		case !t.cut && !whole && otherWhole:
			tokens, whole = other, true
		default:
			agreed := 0
			for agreed < min(len(tokens), len(other)) && tokens[agreed] == other[agreed] {
				agreed++
			}
			// A tag at the very end is outside every literal in both.
			if n := len(tokens); whole && !t.cut && n > agreed && tokens[n-1].kind == comment {
				return append(tokens[:agreed], tokens[n-1]), false
			}
			return tokens[:agreed], false
		}
	}
	if t.cut && whole && len(tokens) > 0 {
		tokens = tokens[:len(tokens)-1] // it may be half of one
	}
	return tokens, whole && !t.cut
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
