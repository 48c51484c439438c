package shield

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
)

// errUnshared means that a value would not arrive as it left. Each instance then loads it itself.
var errUnshared = errors.New("shield: JSON cannot carry the value exactly")

// encode returns value as it travels to a peer or the Tier.
func (s *Shield[V]) encode(value V) ([]byte, error) {
	data, err := s.opts.Marshal(value)
	if !s.ownCodec {
		var arrived V
		decoded := err == nil && json.Unmarshal(data, &arrived) == nil
		if !decoded || !same(reflect.ValueOf(&value), reflect.ValueOf(&arrived)) {
			s.unshared.Add(1)
			return nil, errUnshared
		}
	}
	if err != nil {
		return nil, fmt.Errorf("shield: encoding a value: %w", err)
	}
	return data, nil
}

// same is reflect.DeepEqual, except that it takes an empty slice or map for a nil
// one, and trusts a type that decodes itself with its insides: a time.Time never comes
// back with the same. b has been decoded, so it has no cycle.
func same(a, b reflect.Value) bool {
	if !a.IsValid() || !b.IsValid() || a.Type() != b.Type() {
		return !a.IsValid() && !b.IsValid()
	}
	// A field that JSON leaves out comes back zero, whatever its type.
	t := a.Type()
	trusted := t.PkgPath() != "" && decodesItself(t) && !b.IsZero()
	switch a.Kind() {
	case reflect.Pointer, reflect.Interface:
		return same(a.Elem(), b.Elem())
	case reflect.Func:
		return a.IsNil() && b.IsNil()
	case reflect.Struct:
		sameAt := func(i int) bool { return trusted && !t.Field(i).IsExported() || same(a.Field(i), b.Field(i)) }
		return all(a.NumField(), sameAt)
	case reflect.Slice, reflect.Array:
		if a.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8 {
			return trusted || slices.Equal(a.Bytes(), b.Bytes())
		}
		return a.Len() == b.Len() && all(a.Len(), func(i int) bool { return same(a.Index(i), b.Index(i)) })
	case reflect.Map:
		keys := a.MapKeys()
		sameAt := func(i int) bool { return same(a.MapIndex(keys[i]), b.MapIndex(keys[i])) }
		return a.Len() == b.Len() && all(len(keys), sameAt)
	}
	return a.Equal(b)
}

func all(n int, holds func(i int) bool) bool {
	for i := range n {
		if !holds(i) {
			return false
		}
	}
	return true
}

func decodesItself(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	return p.Implements(reflect.TypeFor[json.Unmarshaler]()) ||
		p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// checkJSON refuses the types that work in one process, and cannot be read back
// from JSON once there are two.
func checkJSON(v reflect.Type) error {
	const maxDepth = 8 // a type may contain itself
	for t, depth := v, 0; depth < maxDepth; t, depth = t.Elem(), depth+1 {
		if decodesItself(t) {
			return nil
		}
		switch t.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
			continue
		case reflect.Struct:
			if t.NumField() == 0 || slices.ContainsFunc(reflect.VisibleFields(t), reflect.StructField.IsExported) {
				return nil
			}
		case reflect.Interface:
			if t.NumMethod() == 0 {
				return nil
			}
		case reflect.Chan, reflect.Func:
		default:
			return nil
		}
		return fmt.Errorf("shield: JSON cannot carry a %v to Peers or a Tier: "+
			"give it exported fields, or set Marshal and Unmarshal", v)
	}
	return nil
}
