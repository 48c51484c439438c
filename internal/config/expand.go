package config

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

// reference matches $${, ${NAME}, ${NAME:-default}, and a ${ that starts none of them.
var reference = regexp.MustCompile(`\$\$\{|\$\{([A-Za-z_]\w*)(:-[^}]*)?\}|\$\{`)

// expand replaces the variables in one scalar. It runs after parsing, so no
// value can change the file's structure; and in a URL it percent-encodes what
// lands among the credentials, so that a password may hold any character. A nil lookup replaces nothing.
func expand(text string, isURL bool, lookup func(string) (string, bool)) (string, error) {
	if lookup == nil {
		return text, nil
	}
	var out strings.Builder
	var unset []string
	done := 0
	for _, at := range reference.FindAllStringSubmatchIndex(text, -1) {
		out.WriteString(text[done:at[0]])
		done = at[1]
		if text[at[0]:at[1]] == "$${" {
			out.WriteString("${")
			continue
		}
		if at[2] < 0 {
			return "", errors.New("has a ${ that is not ${NAME} or ${NAME:-default}; " +
				"write $${ for the characters themselves")
		}
		name := text[at[2]:at[3]]
		value, set := lookup(name)
		if hasDefault := at[4] >= 0; hasDefault && value == "" {
			value = text[at[4]+len(":-") : at[5]]
		} else if !set {
			unset = append(unset, name)
		}
		if isURL && strings.Contains(out.String(), "://") && strings.Contains(text[done:], "@") {
			value = strings.ReplaceAll(url.QueryEscape(strings.TrimRight(value, "\r\n")), "+", "%20")
		}
		out.WriteString(value)
	}
	if len(unset) > 0 {
		return "", fmt.Errorf("needs the environment variable %s, which is not set", strings.Join(unset, " and "))
	}
	return out.String() + text[done:], nil
}
