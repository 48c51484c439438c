package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const maxFile = 1 << 20

// Load reads a file, or starts from the defaults if path is empty. adjust, if
// not nil, applies flags before the result is checked. Mistakes in the
// configuration come as an [*Error].
func Load(path string, adjust func(*Config) error) (*Config, error) {
	if path == "" {
		return parse(path, nil, os.LookupEnv, adjust)
	}
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	return parse(path, data, os.LookupEnv, adjust)
}

// readFile stops just past maxFile.
func readFile(path string) ([]byte, error) { return ReadFile("the configuration", path, maxFile) }

// ReadFile stops just past a limit, so that the caller can refuse a file that is over it.
func ReadFile(what, path string, limit int64) (data []byte, _ error) {
	f, err := os.Open(path)
	if err == nil {
		defer func() { _ = f.Close() }()
		data, err = io.ReadAll(io.LimitReader(f, limit+1))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", what, err)
	}
	return data, nil
}

// parse is Load for a file's contents, with lookup as the environment.
func parse(name string, data []byte, lookup func(string) (string, bool), adjust func(*Config) error) (*Config, error) {
	root, err := readDocument(name, data)
	if err != nil {
		return nil, err
	}
	// Reloading a file that a failed deploy left empty would turn observe into protect.
	if root == nil && name != "" {
		return nil, fileError(name, 0, "the file holds no setting; write {} to mean the defaults")
	}
	found := newFindings()
	cfg := &Config{lines: found.lines}
	value := reflect.ValueOf(cfg).Elem()
	setDefaults(value)
	if token, ok := lookup("HEATSINK_TOKEN"); ok {
		cfg.Token = Secret(strings.TrimSpace(token))
	}
	if root != nil {
		(&decoder{findings: found, lookup: lookup}).decode(root, value, "")
	}
	if adjust != nil {
		if err := adjust(cfg); err != nil {
			return nil, err
		}
	}
	checkAll(found, value, "")

	if len(found.mistakes) > 0 {
		return nil, &Error{name, found.sorted()}
	}
	return cfg, nil
}

// readDocument returns the root of the file's one document, or nil if it is empty.
func readDocument(name string, data []byte) (*yaml.Node, error) {
	if len(data) > maxFile {
		return nil, fileError(name, 0, "the file is over the limit of 1 MB")
	}
	var root *yaml.Node
	for documents := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		err := documents.Decode(&doc)
		switch {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, explainSyntax(name, err)
		case doc.Content[0].ShortTag() == "!!null":
		case root != nil:
			return nil, fileError(name, doc.Line, "a second YAML document starts here; the file must hold one")
		default:
			root = doc.Content[0]
		}
	}
}

var syntaxError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)

// explainSyntax adds the usual cause to the parser's account.
func explainSyntax(name string, err error) error {
	parts := syntaxError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1])
	message := parts[2]
	switch {
	case strings.Contains(message, "unknown anchor"): // which may be a password
		message = "an alias has no anchor; put a value that starts with * in quotes"
	case strings.Contains(message, "alphabetic or numeric"):
		message += "; put a value that starts with * or & in quotes"
	case strings.Contains(message, "expected ','"):
		message += "; inside [ ] or { }, put a value with ${VAR} or brackets in quotes"
	case strings.Contains(message, "cannot start any token"):
		message += "; indent with spaces, not tabs, and put a value that starts with @, % or ` in quotes"
		line = max(line, 1) // the parser gives no number for the first line
	case strings.Contains(message, "mapping values are not allowed"):
		message += "; check the indentation here, and that the line above has a plain space after its colon"
	case strings.Contains(message, "UTF-8"):
		message += "; save the file as UTF-8"
	}
	return fileError(name, line, "not valid YAML: %s", message)
}
