package config

import (
	"maps"
	"os"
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
	for _, name := range []string{"configuration.md", "deployment.md"} {
		samples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(readDoc(t, name), -1)
		if len(samples) == 0 {
			t.Errorf("%s has no sample", name)
		}
		for _, sample := range samples {
			if _, err := parse(name, []byte(sample[1]), func(string) (string, bool) { return "some-long-enough-value", true }, nil); err != nil {
				t.Error(err)
			}
		}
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
