package sqlwatch

import (
	"strings"

	"github.com/DataDog/go-sqllexer"
)

type tokenKind uint8

const (
	word tokenKind = iota // a keyword or a name
	symbol
	literal
	comment
	space
	broken
)

// A token holds no part of a literal, unless it is a comment.
type token struct {
	kind tokenKind
	text string
}

// A dialect says how a server reads a statement.
type dialect struct {
	postgres bool
	// escapes says that a backslash escapes a quote in a plain string.
	escapes bool
}

// lex returns the tokens up to the first that is broken, and whether none was.
func (d dialect) lex(text string) (tokens []token, whole bool) {
	for text != "" {
		kind, size := d.next(text)
		switch {
		case kind == broken || size == 0:
			return tokens, false
		case kind == literal:
			tokens = append(tokens, token{literal, "?"})
		default:
			tokens = append(tokens, token{kind, text[:size]})
		}
		text = text[size:]
	}
	return tokens, true
}

// scan has the library find the first token.
func (d dialect) scan(text string) *sqllexer.Token {
	dbms := sqllexer.DBMSMySQL
	if d.postgres {
		dbms = sqllexer.DBMSPostgres
	}
	// It reads a run such as a.b.c to its end, though only the start is taken. Bounding that keeps lexing linear.
	const longestName = 256
	opens := func(prefix string) bool { return strings.HasPrefix(text, prefix) }
	if long := opens("/*") || opens("--") || opens("$") || opens("#") && !d.postgres; !long && len(text) > longestName {
		text = text[:longestName]
	}
	return sqllexer.New(text, sqllexer.WithDBMS(dbms)).Scan()
}

// next finds the first token. The library is lenient, and lets a word run on into a string or a comment. Wherever
// that could pass a literal off as a name, its token is ended early.
func (d dialect) next(text string) (kind tokenKind, size int) {
	switch c := text[0]; {
	case c == '\'', c == '"' && !d.postgres:
		return quoted(text, d.escapes)
	case len(text) > 1 && text[1] == '\'' && strings.ContainsRune("eEnNbBxX", rune(c)):
		kind, size = quoted(text[1:], d.escapes || d.postgres && (c == 'e' || c == 'E'))
		return kind, 1 + size
	case c == '"', c == '`' && !d.postgres:
		return quotedName(text)
	case d.postgres && strings.HasPrefix(text, "/*"):
		return nestedComment(text)
	case !d.postgres && (c == '$' || c == '-' && len(text) > 2 && text[2] > ' '):
		return symbol, 1 // MySQL has no dollar quotes, and its -- needs a space to begin a comment
	}

	t := d.scan(text)
	switch t.Type {
	case sqllexer.SPACE:
		return space, len(t.Value)
	case sqllexer.COMMENT, sqllexer.MULTILINE_COMMENT:
		return comment, len(t.Value)
	case sqllexer.NUMBER:
		if c := text[0]; c == '-' || c == '+' {
			return symbol, 1
		}
		rest := text[len(t.Value):] // as in 0b101 and 1_000
		return literal, len(text) - len(strings.TrimLeft(rest, "0123456789_.abcdefoABCDEFO"))
	case sqllexer.DOLLAR_QUOTED_STRING, sqllexer.DOLLAR_QUOTED_FUNCTION, sqllexer.POSITIONAL_PARAMETER:
		return literal, len(t.Value)
	case sqllexer.SYSTEM_VARIABLE, sqllexer.BIND_PARAMETER:
		return word, len(t.Value)
	case sqllexer.OPERATOR, sqllexer.JSON_OP, sqllexer.WILDCARD, sqllexer.PUNCTUATION:
		return symbol, 1
	case sqllexer.ERROR, sqllexer.EOF, sqllexer.UNKNOWN, sqllexer.INCOMPLETE_STRING, sqllexer.STRING:
		return broken, 0
	}
	name := t.Value
	if end := strings.IndexAny(name, `"/#?@!.`); end >= 0 {
		name = name[:end]
	}
	if strings.EqualFold(name, "true") || strings.EqualFold(name, "false") {
		return literal, len(name)
	}
	return word, len(name)
}

// quoted finds the end of a string. The library takes every backslash for an escape.
func quoted(text string, escapes bool) (kind tokenKind, size int) {
	for i := 1; i < len(text); i++ {
		doubled := text[i] == text[0] && strings.HasPrefix(text[i+1:], text[:1])
		switch {
		case doubled, escapes && text[i] == '\\':
			i++
		case text[i] == text[0]:
			return literal, i + 1
		}
	}
	return broken, 0
}

// quotedName ends a name at its closing quote. The library would join it to what follows a dot.
func quotedName(text string) (kind tokenKind, size int) {
	name, _, closed := strings.Cut(text[1:], text[:1])
	if !closed {
		return broken, 0
	}
	return word, len(name) + 2
}

func nestedComment(text string) (kind tokenKind, size int) {
	for depth := 0; size < len(text)-1; {
		switch text[size : size+2] {
		case "/*":
			depth, size = depth+1, size+2
		case "*/":
			depth, size = depth-1, size+2
		default:
			size++
		}
		if depth == 0 {
			return comment, size
		}
	}
	return broken, 0
}
