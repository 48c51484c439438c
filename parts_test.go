package heatsink_test

import (
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/heatsink/heatsink"
)

func TestOutsidersCanNameEveryTypeThatTheClientUses(t *testing.T) {
	aliased := map[string]bool{}
	files, _ := filepath.Glob("*.go")
	for _, file := range files {
		for _, alias := range regexp.MustCompile(`[A-Z]\w* += apiv1\.(\w+)\n`).FindAllStringSubmatch(readText(t, file), -1) {
			aliased[alias[1]] = true
		}
	}
	seen := map[reflect.Type]bool{}
	var visit func(reflect.Type)
	visit = func(typ reflect.Type) {
		if seen[typ] {
			return
		}
		seen[typ] = true
		if strings.Contains(typ.PkgPath(), "heatsink/internal/") && !aliased[typ.Name()] {
			t.Errorf("%s has no name outside the module", typ)
		}
		switch typ.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Map:
			visit(typ.Elem())
		case reflect.Func:
			for in := range typ.Ins() {
				visit(in)
			}
			for out := range typ.Outs() {
				visit(out)
			}
		case reflect.Struct:
			for field := range typ.Fields() {
				if field.IsExported() {
					visit(field.Type)
				}
			}
		}
	}
	for method := range reflect.TypeFor[*heatsink.Client]().Methods() {
		visit(method.Type)
	}
	if !seen[reflect.TypeFor[heatsink.Culprit]()] {
		t.Error("the walk did not reach an incident's culprit")
	}
}
