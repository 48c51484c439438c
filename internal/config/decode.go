package config

import (
	"encoding"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
)

// maxValues bounds what aliases may expand to.
const maxValues = 200_000

// decoder fills a Config from YAML nodes. The library's own decoding stops at
// some mistakes, names Go types rather than keys, and quotes secrets.
type decoder struct {
	*findings
	lookup func(string) (string, bool)
	values int
}

func (d *decoder) decode(n *yaml.Node, v reflect.Value, key string) {
	if !d.spend(n, key) {
		return
	}
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
		setDefaults(v)
	}
	switch {
	case isScalar(v.Type()):
		d.scalar(n, v, key)
	case n.ShortTag() == "!!null": // a section whose lines are all commented out
	case v.Type() == reflect.TypeFor[Secrets]() && n.Kind == yaml.ScalarNode:
		v.Set(reflect.Append(v, d.fresh(n, v.Type().Elem(), key)))
	case v.Kind() == reflect.Slice:
		d.list(n, v, key)
	case n.Kind != yaml.MappingNode:
		d.addAt(n.Line, key, "must hold lines of the form `key: value`, with a space after the colon")
	case v.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for _, pair := range d.pairs(n, key) {
			name := reflect.ValueOf(pair.name).Convert(v.Type().Key())
			v.SetMapIndex(name, d.fresh(pair.value, v.Type().Elem(), join(key, pair.name)))
		}
	default:
		d.section(n, v, key)
	}
}

func (d *decoder) spend(n *yaml.Node, key string) bool {
	d.values++
	if d.values == maxValues {
		d.addAt(n.Line, key, fmt.Sprintf("takes the file past %d values", maxValues))
	}
	return d.values < maxValues
}

func (d *decoder) fresh(n *yaml.Node, t reflect.Type, key string) reflect.Value {
	v := reflect.New(t).Elem()
	setDefaults(v)
	d.decode(n, v, key)
	return v
}

func (d *decoder) section(n *yaml.Node, v reflect.Value, key string) {
	known := settingsOf(v)
	for _, pair := range d.pairs(n, key) {
		if s, ok := known[pair.name]; ok {
			d.decode(pair.value, s.value, join(key, pair.name))
		} else {
			advice := suggest(pair.name, slices.Sorted(maps.Keys(known)))
			d.addAt(pair.line, join(key, pair.name), "is not a setting; "+advice)
		}
	}
}

func suggest(typed string, names []string) string {
	for _, name := range names {
		typos := min(2, len(name)/2)
		if len(typed) < 2*len(name) && levenshtein.ComputeDistance(strings.ToLower(typed), name) <= typos {
			return "did you mean " + name + "?"
		}
	}
	return "the settings here are " + strings.Join(names, ", ")
}

func (d *decoder) list(n *yaml.Node, v reflect.Value, key string) {
	if n.Kind != yaml.SequenceNode {
		d.addAt(n.Line, key, "must be a list, such as [a, b]")
		return
	}
	v.SetZero()
	for i, element := range n.Content {
		if d.values >= maxValues {
			return
		}
		d.lines[item(key, i)] = element.Line
		v.Set(reflect.Append(v, d.fresh(element, v.Type().Elem(), item(key, i))))
	}
}

type pair struct {
	name  string
	line  int
	value *yaml.Node
}

// pairs returns a mapping's entries, with those of a << merge that it does not override.
func (d *decoder) pairs(n *yaml.Node, key string) []pair {
	var pairs []pair
	seen := map[string]int{}
	visited := map[*yaml.Node]bool{}
	for queue := []*yaml.Node{n}; len(queue) > 0 && d.spend(n, key); queue = queue[1:] {
		from := queue[0]
		if visited[from] {
			continue
		}
		visited[from] = true
		switch from.Kind {
		case yaml.AliasNode:
			queue = append(queue, from.Alias)
		case yaml.SequenceNode:
			queue = append(queue, from.Content...)
		case yaml.MappingNode:
			for entry := range slices.Chunk(from.Content, 2) {
				name, line := entry[0].Value, entry[0].Line
				switch {
				case entry[0].ShortTag() == "!!merge":
					queue = append(queue, entry[1])
				case name == "":
					d.addAt(line, key, "has a key that is not a name")
				case seen[name] == 0:
					seen[name], d.lines[join(key, name)] = line, line
					pairs = append(pairs, pair{name, line, entry[1]})
				case from == n:
					d.addAt(line, join(key, name), fmt.Sprintf("is given twice; the first is on line %d", seen[name]))
				}
			}
		default:
			d.addAt(from.Line, key, "can merge only a mapping with <<")
		}
	}
	return pairs
}

func (d *decoder) scalar(n *yaml.Node, v reflect.Value, key string) {
	switch {
	case n.Kind != yaml.ScalarNode:
		d.addAt(n.Line, key, "must be a single value; put it in quotes if it holds `: `, [ or {")
		return
	case !strings.HasPrefix(n.ShortTag(), "!!"):
		d.addAt(n.Line, key, "starts with !, which YAML reads as a tag; put it in quotes")
		return
	case n.ShortTag() == "!!null":
		d.addAt(n.Line, key, "has no value")
		return
	}
	isURL := v.Type() == reflect.TypeFor[URL]()
	text, err := expand(n.Value, isURL, d.lookup)
	if err != nil {
		d.addAt(n.Line, key, err.Error())
		return
	}
	err = setScalar(v, text)
	if err != nil && (isURL || mayHoldPassword(n.Value)) {
		d.addAt(n.Line, key, err.Error())
	} else if err != nil {
		d.addAt(n.Line, key, fmt.Sprintf("%.80q %v", n.Value, err))
	}
}

func setScalar(v reflect.Value, text string) error {
	switch target := v.Addr().Interface().(type) {
	case *slog.Level:
		if target.UnmarshalText([]byte(text)) != nil {
			return errors.New("must be debug, info, warn or error")
		}
	case encoding.TextUnmarshaler:
		return target.UnmarshalText([]byte(text))
	case *time.Duration:
		d, err := time.ParseDuration(strings.ReplaceAll(text, " ", ""))
		if err != nil || d < 0 {
			return errors.New("must be a length of time with its unit, such as 500ms or 2s")
		}
		*target = d
	case *bool:
		at := slices.Index([]string{"false", "true", "no", "yes", "off", "on"}, strings.ToLower(text))
		if at < 0 {
			return errors.New("must be true or false")
		}
		*target = at%2 == 1
	case *int, *int32:
		n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, v.Type().Bits())
		if err != nil {
			return errors.New("must be a whole number")
		}
		v.SetInt(n)
	case *float64:
		n, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(n) || math.IsInf(n, 0) {
			return errors.New("must be a number")
		}
		*target = n
	default:
		v.SetString(text)
	}
	return nil
}
