package config

import (
	"encoding"
	"maps"
	"reflect"
	"slices"
)

// setting is a field of a section.
type setting struct {
	value reflect.Value
	live  bool
}

// settingsOf returns a section's fields by their keys, those of inline structs included.
func settingsOf(section reflect.Value) map[string]setting {
	settings := map[string]setting{}
	for field, value := range section.Fields() {
		switch key := field.Tag.Get("yaml"); key {
		case "":
		case ",inline":
			maps.Copy(settings, settingsOf(value))
		default:
			settings[key] = setting{value, field.Tag.Get("reload") == "live"}
		}
	}
	return settings
}

func isScalar(t reflect.Type) bool {
	if reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) {
		return true
	}
	return !slices.Contains([]reflect.Kind{reflect.Struct, reflect.Map, reflect.Slice, reflect.Pointer}, t.Kind())
}

// setDefaults gives a new value its defaults, the innermost sections first.
func setDefaults(v reflect.Value) {
	if v.Kind() != reflect.Struct || isScalar(v.Type()) {
		return
	}
	for field, value := range v.Fields() {
		if field.IsExported() {
			setDefaults(value)
		}
	}
	if section, ok := reflect.TypeAssert[interface{ setDefaults() }](v.Addr()); ok {
		section.setDefaults()
	}
}

// checkAll calls the check method of every section in v, which is found at key.
func checkAll(f *findings, v reflect.Value, key string) {
	if isScalar(v.Type()) || f.faulty[key] && key != "" {
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			checkAll(f, v.Elem(), key)
		}
	case reflect.Slice:
		for i := range v.Len() {
			checkAll(f, v.Index(i), item(key, i))
		}
	case reflect.Map:
		for name, value := range v.Seq2() {
			addressable := reflect.New(value.Type()).Elem()
			addressable.Set(value)
			checkAll(f, addressable, join(key, name.String()))
		}
	default:
		for field, value := range v.Fields() {
			if name := field.Tag.Get("yaml"); name == ",inline" {
				checkAll(f, value, key)
			} else if name != "" {
				checkAll(f, value, join(key, name))
			}
		}
		if section, ok := reflect.TypeAssert[interface{ check(*problems) }](v.Addr()); ok {
			section.check(&problems{f, key})
		}
	}
}

// NeedRestart returns the keys that differ in next and that a reload cannot apply.
func (c *Config) NeedRestart(next *Config) []string {
	keys := needRestart(reflect.ValueOf(c), reflect.ValueOf(next), "")
	slices.Sort(keys)
	return keys
}

func needRestart(old, next reflect.Value, key string) []string {
	if old.Kind() == reflect.Pointer && !old.IsNil() && !next.IsNil() {
		old, next = old.Elem(), next.Elem()
	}
	if old.Kind() != reflect.Struct || isScalar(old.Type()) {
		if reflect.DeepEqual(old.Interface(), next.Interface()) {
			return nil
		}
		return []string{key}
	}
	var keys []string
	nextSettings := settingsOf(next)
	for name, s := range settingsOf(old) {
		if !s.live {
			keys = append(keys, needRestart(s.value, nextSettings[name].value, join(key, name))...)
		}
	}
	return keys
}
