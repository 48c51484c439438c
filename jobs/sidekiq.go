package jobs

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
)

// maxName is the most bytes in a class, tenant or job ID.
const maxName = 512

// Sidekiq reads the payloads of Sidekiq 6, 7 and 8, ActiveJob's included. It is
// safe for concurrent use. The zero value finds no tenants.
type Sidekiq struct {
	paths map[string]tenantPath
}

type tenantPath struct{ root, rest string }

// NewSidekiq returns a reader that finds each job's tenant at the path given for
// its class, or else for "default". A path is one of:
//
//	args.0, args.1.shop_id   an argument, or a field within one
//	cattr.tenant_id          a current attribute, or any other field of the payload
//	globalid.Account         the first GlobalID of that model among the arguments
//	params.account           what a mailer was given by `with`
//
// For ActiveJob, deliver_later and Sidekiq's delay extensions, args are those of the
// app's own method; a path given for the wrapper's class reads the wrapper's. The
// tenant is a string, a number exactly as it is written, or the ID in a GlobalID.
func NewSidekiq(tenantPaths map[string]string) (*Sidekiq, error) {
	s := &Sidekiq{paths: map[string]tenantPath{}}
	likePath := regexp.MustCompile(`^[\pL\pN_:-]+(\.[\pL\pN_:-]+)*$`)
	for class, path := range tenantPaths {
		root, rest, _ := strings.Cut(path, ".")
		if !likePath.MatchString(path) || rest == "" && (root == "args" || root == "cattr" || root == "globalid") {
			const examples = "args.0, cattr.tenant_id or globalid.Account"
			return nil, fmt.Errorf("jobs: the tenant path %q for %s is not like %s", path, class, examples)
		}
		s.paths[class] = tenantPath{root, rest}
	}
	return s, nil
}

// Parse reads a payload. It reports false for one that is not a JSON object with
// a class of at most 512 bytes. A tenant or ID that is longer counts as absent.
//
// The class is the one that Sidekiq's UI shows, such as UserMailer#welcome, and the
// wrapper's is the alias. A display_class of the app's own making is only an alias.
//
// Queue is the payload's field. Sidekiq goes by the list that a job is in, so a
// caller that knows the list should put that in its place.
func (s *Sidekiq) Parse(payload []byte) (Job, bool) {
	if !wellFormed(payload) {
		return Job{}, false
	}
	var (
		j       Job
		wrapped string
		args    gjson.Result
	)
	doc := gjson.ParseBytes(payload)
	doc.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "class":
			j.Class = value.Str
		case "wrapped":
			wrapped = value.Str
		case "display_class":
			j.Alias.Class = short(value.Str)
		case "jid":
			j.ID = short(value.Str)
		case "queue":
			j.Queue = value.Str
		case "args":
			args = value
		}
		return true
	})
	unwrap := delayedCall
	if strings.HasSuffix(j.Class, "::JobWrapper") || j.Class == "Sidekiq::ActiveJob::Wrapper" {
		unwrap = mailCall
		wrapped = cmp.Or(wrapped, args.Get("0.job_class").Str)
		args = args.Get("0.arguments")
	}
	j.Class = short(cmp.Or(wrapped, j.Class))
	if j.Class == "" {
		return Job{}, false
	}
	j.Tenant = short(cmp.Or(s.paths[j.Class], s.paths["default"]).find(doc, args))
	if inner, ok := unwrap(j.Class, args); ok {
		return s.unwrapped(j, inner, doc, args), true
	}
	return j, true
}

// unwrapped names a wrapper's job by the call that it makes.
func (s *Sidekiq) unwrapped(wrapper Job, inner call, doc, args gjson.Result) Job {
	j := wrapper
	if class := short(inner.class); class != "" {
		j.Class, j.Alias.Class = class, wrapper.Class
	}
	path, own := s.paths[inner.class]
	if !own {
		path = cmp.Or(s.paths[wrapper.Class], s.paths["default"])
	}
	_, forWrapper := s.paths[wrapper.Class]
	switch {
	case path.root == "params":
		j.Tenant = tenantIn(inner.params.Get(path.rest))
	case path.root == "globalid":
		j.Tenant = cmp.Or(path.find(doc, args), path.find(doc, inner.args))
	case own || !forWrapper:
		j.Tenant = path.find(doc, inner.args)
	}
	j.Tenant = short(j.Tenant)
	if j.Tenant != wrapper.Tenant {
		j.Alias.Tenant = wrapper.Tenant
	}
	return j
}

// wellFormed is json.Valid. The faster check recurses without a limit, so it gets
// only payloads that are too short to nest deeply.
func wellFormed(payload []byte) bool {
	if len(payload) <= 10_000 {
		return gjson.ValidBytes(payload)
	}
	return json.Valid(payload)
}

func short(name string) string {
	if len(name) > maxName {
		return ""
	}
	return name
}

func (p tenantPath) find(doc, args gjson.Result) string {
	switch {
	case p.root == "":
		return ""
	case p.root == "args":
		return tenantIn(args.Get(p.rest))
	case p.root == "globalid":
		return findGlobalID(args, p.rest, 0)
	case p.rest == "":
		return tenantIn(doc.Get(p.root))
	}
	return tenantIn(attribute(doc.Get(p.root), p.rest))
}

// attribute is Get, also for Sidekiq 8's current attributes: a list of pairs, each
// name and value encoded as an argument of ActiveJob.
func attribute(in gjson.Result, path string) gjson.Result {
	if !in.IsArray() {
		return in.Get(path)
	}
	name, _, _ := strings.Cut(path, ".")
	for _, pair := range in.Array() {
		if pair.IsArray() && tenantIn(pair.Get("0")) == name {
			return pair.Get("1" + path[len(name):])
		}
	}
	return in.Get(path)
}

func tenantIn(v gjson.Result) string {
	if v.Type == gjson.Number {
		return v.Raw
	}
	if v.IsObject() {
		if v.Get("_aj_serialized").Exists() { // such as a symbol
			return v.Get("value").Str
		}
		v = v.Get("_aj_globalid")
	}
	if _, id, ok := splitGlobalID(v.Str); ok {
		return id
	}
	return v.Str
}

// maxDepth keeps the search for a GlobalID linear in the payload's size.
const maxDepth = 8

func findGlobalID(v gjson.Result, model string, depth int) (id string) {
	if m, id, ok := splitGlobalID(v.Str); ok && m == model {
		return id
	}
	if v.Type == gjson.JSON && depth < maxDepth {
		v.ForEach(func(_, inner gjson.Result) bool {
			id = findGlobalID(inner, model, depth+1)
			return id == ""
		})
	}
	return id
}

// splitGlobalID reads gid://app/Model/id?params.
func splitGlobalID(s string) (model, id string, ok bool) {
	s, ok = strings.CutPrefix(s, "gid://")
	if !ok {
		return "", "", false
	}
	s, _, _ = strings.Cut(s, "?")
	_, s, _ = strings.Cut(s, "/")
	model, id, ok = strings.Cut(s, "/")
	id, err := url.QueryUnescape(id)
	return model, id, ok && err == nil
}
