package analyze

import (
	"errors"
	"regexp"
	"slices"
	"strings"
)

// tenantPattern compiles a pattern such as "t:<tenant>:*". It returns nil for none.
func tenantPattern(pattern string) (*regexp.Regexp, error) {
	if pattern == "" {
		return nil, nil
	}
	if strings.Count(pattern, "<tenant>") != 1 {
		return nil, errors.New(`a tenant pattern has <tenant> once, as in "t:<tenant>:*"`)
	}
	expr := strings.NewReplacer(`\*`, `.*?`, "<tenant>", `(.+?)`).Replace(regexp.QuoteMeta(pattern))
	return regexp.Compile(`(?s)^` + expr + `$`)
}

// prefixGroupings guesses at tenants from the first one, two and three parts of keys.
func (t *Trace) prefixGroupings() []grouping {
	separators := ":/|#"
	hasParts := func(key string) bool { return strings.ContainsAny(key, separators) }
	if others := slices.DeleteFunc(slices.Clone(t.keys), hasParts); 2*len(others) > len(t.keys) {
		separators = "_-."
	}
	var sure, unsure []grouping
	for depth := 1; depth <= 3; depth++ {
		p := prefixes{separators: separators, ofKey: make([]int32, len(t.keys))}
		for i, key := range t.keys {
			p.ofKey[i] = p.add(prefixOf(key, separators, depth))
		}
		g := grouping{kind: "key prefix", names: p.names, of: func(r request) int32 { return p.ofKey[r.key] }}
		g.peers = func(ranked []tally) []tally { return p.peers(ranked, looksLikeTenant, 2) }
		sure = append(sure, g)
		// A plain word may be a tenant's name or a kind of record. Kinds are fewer.
		g.peers = func(ranked []tally) []tally { return p.peers(ranked, couldBeTenant, 5) }
		unsure = append(unsure, g)
	}
	return append(sure, unsure...)
}

// prefixOf returns the first parts of key, or nothing if no part follows them.
func prefixOf(key, separators string, parts int) string {
	for i := 1; i < len(key)-1; i++ {
		if strings.IndexByte(separators, key[i]) >= 0 {
			parts--
			if parts == 0 {
				return key[:i+1]
			}
		}
	}
	return ""
}

type prefixes struct {
	separators string
	names      []string // each with the separator that ends it
	ofKey      []int32
}

// add relies on keys coming in order, which keeps equal prefixes together.
func (p *prefixes) add(prefix string) int32 {
	if prefix == "" {
		return -1
	}
	if len(p.names) == 0 || p.names[len(p.names)-1] != prefix {
		p.names = append(p.names, prefix)
	}
	return int32(len(p.names) - 1)
}

// peers returns the prefixes that differ from the busiest only in their last
// part, if that part is plausible as a tenant and there are enough of them.
func (p *prefixes) peers(ranked []tally, plausible func(parent, part string) bool, fewest int) []tally {
	name := p.names[ranked[0].id]
	name = name[:len(name)-1]
	parent := name[:strings.LastIndexAny(name, p.separators)+1]
	if part := name[len(parent):]; date.MatchString(name) || version.MatchString(part) || !plausible(parent, part) {
		return nil
	}
	unrelated := func(peer tally) bool { return !strings.HasPrefix(p.names[peer.id], parent) }
	peers := slices.DeleteFunc(slices.Clone(ranked[1:]), unrelated)
	if len(peers) < fewest {
		return nil
	}
	return peers
}

var (
	tenantWord = regexp.MustCompile(`(?i)(^|[\W_])(t|(tenant|org|account|customer|shop|team|workspace)s?)[\W_]$`)
	version    = regexp.MustCompile(`^v\d+$`)
	// date finds a year and month, or a Unix time. One busy day is not a tenant.
	date = regexp.MustCompile(`(^|\D)(20\d\d[-/_.][01]\d|20\d\d[01]\d[0-3]\d|1\d{9})`)
)

func looksLikeTenant(parent, part string) bool {
	if isPath(parent) { // a site's folders often have digits in their names
		return tenantWord.MatchString(parent) || strings.Trim(part, "0123456789") == ""
	}
	return tenantWord.MatchString(parent) || strings.ContainsAny(part, "0123456789")
}

func couldBeTenant(parent, _ string) bool { return !isPath(parent) }

func isPath(prefix string) bool { return strings.HasPrefix(prefix, "/") }
