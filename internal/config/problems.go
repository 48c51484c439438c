package config

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
)

// Mistake is one thing wrong with a configuration.
type Mistake struct {
	// Line is 0 for a setting that no file gave.
	Line    int    `json:"line,omitempty"`
	Key     string `json:"key,omitempty"`
	Message string `json:"message"`
}

// In returns the mistake as one line, given its file's name.
func (m Mistake) In(file string) (text string) {
	if m.Line > 0 {
		text = fmt.Sprintf("%s:%d: ", file, m.Line)
	} else if m.Key == "" {
		text = file + ": "
	}
	if m.Key != "" {
		text += m.Key + ": "
	}
	return text + m.Message
}

// Error lists every mistake in a configuration, in the order of its lines.
type Error struct {
	File     string
	Mistakes []Mistake
}

func (e *Error) Error() string {
	lines := make([]string, len(e.Mistakes))
	for i, m := range e.Mistakes {
		lines[i] = m.In(e.File)
	}
	return strings.Join(lines, "\n")
}

// fileError is one mistake that is of no key. Its line may be 0.
func fileError(file string, line int, format string, args ...any) error {
	return &Error{file, []Mistake{{Line: line, Message: fmt.Sprintf(format, args...)}}}
}

// findings is what is known about one file.
type findings struct {
	lines    map[string]int
	mistakes []Mistake
	faulty   map[string]bool
}

func newFindings() *findings { return &findings{lines: map[string]int{}, faulty: map[string]bool{}} }

func (f *findings) sorted() []Mistake {
	return slices.SortedFunc(slices.Values(f.mistakes), func(a, b Mistake) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Key, b.Key))
	})
}

func (f *findings) addAt(line int, key, message string) {
	f.mistakes = append(f.mistakes, Mistake{Line: line, Key: key, Message: message})
	f.faulty[key] = true
}

// problems collects the mistakes in one section. Keys are relative to it, and "" is the section itself.
type problems struct {
	*findings
	section string
}

// add reports a mistake at the key's line or, if the file lacks the key, at its
// section's. A key gets one mistake, since a second mostly follows from the first.
func (p *problems) add(key, format string, args ...any) {
	if p.failed(key) {
		return
	}
	key = join(p.section, key)
	at := key
	for p.lines[at] == 0 && at != "" {
		at = at[:max(strings.LastIndexAny(at, ".["), 0)]
	}
	p.addAt(p.lines[at], key, fmt.Sprintf(format, args...))
}

// failed reports whether the key already has a mistake, and so no value to rely on.
func (p *problems) failed(key string) bool { return p.faulty[join(p.section, key)] }

// given reports whether the file has the key.
func (p *problems) given(key string) bool { return p.lines[join(p.section, key)] > 0 }

func (p *problems) oneOf(key, value string, allowed ...string) {
	if !slices.Contains(allowed, value) {
		p.add(key, "must be %s", english.WordSeries(allowed, "or"))
	}
}

func (p *problems) positive(key string, d time.Duration) {
	if d <= 0 {
		p.add(key, "must be above zero")
	}
}

var validName = regexp.MustCompile(`^[A-Za-z0-9][\w.:-]{0,99}$`)

// checkName holds a name to what is safe in a metric label, a URL path and a state key.
func (p *problems) checkName(key, name string) {
	if !validName.MatchString(name) {
		p.add(key, "a name is up to 100 letters, digits and . _ : -, and starts with a letter or digit")
	}
}

// join returns the path of a key in a section.
func join(section, key string) string {
	if mayHoldPassword(key) {
		key = mask
	}
	if section == "" || key == "" {
		return section + key
	}
	return section + "." + key
}

// item returns the path of a list's element.
func item(list string, i int) string { return fmt.Sprintf("%s[%d]", list, i) }

// mayHoldPassword spots a URL with credentials, wherever in the file it was put.
func mayHoldPassword(text string) bool { return strings.Contains(text, "@") }
