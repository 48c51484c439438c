package config

import (
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
)

func readDoc(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile("../../docs/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestDocumentedSamplesAreValid(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	found := 0
	for _, page := range pages {
		name := filepath.Base(page)
		for _, sample := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(readDoc(t, name), -1) {
			found++
			if _, err := parse(name, []byte(sample[1]), func(string) (string, bool) { return "some-long-enough-value", true }, nil); err != nil {
				t.Error(err)
			}
		}
	}
	if found == 0 {
		t.Error("the docs have no sample")
	}
}

func TestEverySettingIsDocumented(t *testing.T) {
	doc := readDoc(t, "configuration.md")
	elsewhere := settingsOf(reflect.ValueOf(Throttler{}))
	maps.Copy(elsewhere, settingsOf(reflect.ValueOf(JobControl{})))
	var walk func(section reflect.Type, path string)
	walk = func(section reflect.Type, path string) {
		for name, s := range settingsOf(reflect.New(section).Elem()) {
			kind := s.value.Type()
			if kind.Kind() == reflect.Pointer {
				kind = kind.Elem()
			}
			if _, skip := elsewhere[join(path, name)]; skip {
				continue
			}
			if kind.Kind() == reflect.Struct && !isScalar(kind) {
				walk(kind, join(path, name))
			} else if !strings.Contains(doc, "`"+join(path, name)+"`") && !strings.Contains(doc, "`"+name+"`") {
				t.Errorf("%s is not documented", join(path, name))
			}
		}
	}
	walk(reflect.TypeFor[Config](), "")
}
