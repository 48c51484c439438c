// Package sqltag tells a database which job and tenant each statement is for, so that
// Heatsink can trace load and locks to them.
//
// Put the tags in a context with [With]. For MySQL and MariaDB, open the database through
// [Connector], which adds a comment to statements. For PostgreSQL use package pgxtag,
// which names the session instead, so that every tenant shares one prepared statement.
package sqltag

import (
	"context"
	"fmt"
	"strings"
)

// Tags say whom a statement is for. Either may be empty.
type Tags struct {
	// Job is the job's class, as job rules name it.
	Job string
	// Tenant is the job's tenant, as job rules name it.
	Tenant string
}

type contextKey struct{}

// With returns a context whose statements are tagged.
func With(ctx context.Context, tags Tags) context.Context {
	return context.WithValue(ctx, contextKey{}, tags)
}

// From returns the tags of a context, which are empty if it has none.
func From(ctx context.Context) Tags {
	tags, _ := ctx.Value(contextKey{}).(Tags)
	return tags
}

// Comment returns the statement behind a comment in sqlcommenter's form.
// The comment goes in front, because servers show only the start of a long statement.
func (t Tags) Comment(statement string) string {
	var pairs []string
	if t.Job != "" {
		pairs = append(pairs, "job='"+escape(t.Job, "")+"'")
	}
	if t.Tenant != "" {
		pairs = append(pairs, "tenant='"+escape(t.Tenant, "")+"'")
	}
	if pairs == nil {
		return statement
	}
	return "/*" + strings.Join(pairs, ",") + "*/ " + statement
}

const (
	maxName       = 63 // what PostgreSQL keeps of application_name
	maxNameTenant = 44 // leaves room to tell jobs apart
	keptInName    = ":#"
)

// SessionName returns the tags as an application_name, such as job:ReportJob/42, or "" if there are none.
// A tenant of over 44 bytes is left out. A job that does not fit has its middle
// replaced by *, which job rules read as a pattern.
func (t Tags) SessionName() string {
	tenant := escape(t.Tenant, keptInName)
	if tenant != "" && len(tenant) <= maxNameTenant {
		tenant = "/" + tenant
	} else {
		tenant = ""
	}
	if t.Job == "" && tenant == "" {
		return ""
	}
	name := "job:" + escape(t.Job, keptInName) + tenant
	letters := []rune(t.Job)
	for keep := min(len(letters), maxName) / 2; len(name) > maxName; keep-- {
		head, tail := string(letters[:keep]), string(letters[len(letters)-keep:])
		name = "job:" + escape(head, keptInName) + "*" + escape(tail, keptInName) + tenant
	}
	return name
}

// escape percent-encodes all that could end a comment or a string, or pass for a placeholder.
func escape(text, keep string) string {
	var out strings.Builder
	for _, c := range []byte(text) {
		letter := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
		if letter || strings.IndexByte("0123456789_.-"+keep, c) >= 0 {
			out.WriteByte(c)
		} else {
			fmt.Fprintf(&out, "%%%02X", c)
		}
	}
	return out.String()
}
