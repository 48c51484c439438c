package config

import (
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/heatsink/heatsink/test/testenv"
)

func readDoc(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestDocumentedSamplesAreValid(t *testing.T) {
	anyVariable := func(name string) (string, bool) { return "https://some.long.enough/" + name, true }
	found := 0
	for _, page := range testenv.DocPages(t, "../..") {
		for _, sample := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(readDoc(t, page), -1) {
			found++
			if _, err := parse(page, []byte(sample[1]), anyVariable, withJobSystems); err != nil {
				t.Error(err)
			}
		}
	}
	if found == 0 {
		t.Error("the docs have no sample")
	}
}

// defaultsByPath returns every setting and section with its default. The entries of a map are under "*".
func defaultsByPath() map[string]reflect.Value {
	all := map[string]reflect.Value{}
	var walk func(v reflect.Value, path string)
	walk = func(v reflect.Value, path string) {
		all[path] = v
		switch kind := v.Type(); {
		case isScalar(kind):
		case kind.Kind() == reflect.Struct:
			for name, s := range settingsOf(v) {
				walk(s.value, join(path, name))
			}
		case kind.Kind() == reflect.Map:
			walk(withDefaults(kind.Elem()), join(path, "*"))
		case kind.Kind() == reflect.Pointer && kind.Elem().Kind() == reflect.Struct:
			walk(withDefaults(kind.Elem()), path)
			all[path] = v
		}
	}
	walk(withDefaults(reflect.TypeFor[Config]()), "")
	delete(all, "")
	return all
}

func withDefaults(kind reflect.Type) reflect.Value {
	v := reflect.New(kind).Elem()
	setDefaults(v)
	return v
}

func TestEverySettingIsDocumented(t *testing.T) {
	doc := readDoc(t, "../../docs/reference/configuration.md") + readDoc(t, "../../docs/reference/stores.md")
	for path, value := range defaultsByPath() {
		name := path[strings.LastIndex(path, ".")+1:]
		section := !isScalar(value.Type()) && strings.Contains(doc, "`"+path+".")
		named := regexp.MustCompile("(`|`[a-z_]+: {[a-z_, ]*)(" + regexp.QuoteMeta(path) + "|" + regexp.QuoteMeta(name) + ")[`:,}]")
		if name != "*" && !section && !named.MatchString(doc) {
			t.Errorf("%s is not documented", path)
		}
	}
}

func TestDocumentedSettingsExistAndHaveTheirDefaults(t *testing.T) {
	defaults := defaultsByPath()
	row := regexp.MustCompile("(?m)^\\| `([a-z_.]+)`[^|]*\\| (?:`(.*?)` )?\\|")
	rows := row.FindAllStringSubmatch(readDoc(t, "../../docs/reference/configuration.md"), -1)
	for _, cells := range rows {
		value, exists := defaults[cells[1]]
		if !exists {
			t.Errorf("%s is no setting", cells[1])
			continue
		}
		documented := reflect.New(value.Type())
		err := yaml.Unmarshal([]byte(cells[2]), documented.Interface())
		if err != nil || !reflect.DeepEqual(documented.Elem().Interface(), value.Interface()) {
			t.Errorf("the default of %s is %v, not %q: %v", cells[1], value, cells[2], err)
		}
	}
	if len(rows) < 50 {
		t.Errorf("found only %d settings", len(rows))
	}
}
