package celery

import (
	"bytes"
	"cmp"
	"compress/zlib"
	"encoding/base64"
	"errors"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/jobs"
)

const (
	// maxName is the most bytes in a task's name, tenant or ID.
	maxName = 512
	// maxInflated is how much of a compressed body is read.
	maxInflated = 1 << 20
)

// A tenantPath leads into a task's args, kwargs or headers.
type tenantPath struct{ root, rest string }

// tenantPaths has them by task name, or under "default".
type tenantPaths map[string]tenantPath

func parsePaths(written map[string]string) (paths tenantPaths, err error) {
	paths = tenantPaths{}
	likePath := regexp.MustCompile(`^(args\.\d+|(kwargs|headers)\.[\pL\pN_:-]+)(\.[\pL\pN_:-]+)*$`)
	for task, path := range written {
		if !likePath.MatchString(path) {
			const problem = "must be a path such as args.0, args.1.shop_id, kwargs.shop_id or headers.tenant"
			err = errors.Join(err, &jobengine.SettingError{Key: "tenant." + task, Problem: problem})
		}
		root, rest, _ := strings.Cut(path, ".")
		paths[task] = tenantPath{root, rest}
	}
	return paths, err
}

func (s *system) pathFor(task string) tenantPath {
	paths := *s.paths.Load()
	return cmp.Or(paths[task], paths["default"])
}

// A message is the envelope of a task. It is not validated, since Python writes NaN in JSON.
type message struct {
	body, contentType   string
	headers, properties gjson.Result
}

func readMessage(payload []byte) (m message) {
	if !bytes.HasPrefix(payload, []byte("{")) || !bytes.HasSuffix(payload, []byte("}")) {
		return m
	}
	gjson.ParseBytes(payload).ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "body":
			m.body = value.Str
		case "content-type":
			m.contentType = value.Str
		case "headers":
			m.headers = value
		case "properties":
			m.properties = value
		}
		return true
	})
	return m
}

func (m message) isJSON() bool { return m.contentType == "application/json" }

// decode returns the body if it is JSON. Any other, such as a pickle, is never looked into.
func (m message) decode() gjson.Result {
	if !m.isJSON() {
		return gjson.Result{}
	}
	body := []byte(m.body)
	if m.properties.Get("body_encoding").Str == "base64" {
		body, _ = base64.StdEncoding.DecodeString(m.body)
	}
	switch m.headers.Get("compression").Str {
	case "":
	case "application/x-gzip": // Celery's name for zlib
		r, err := zlib.NewReader(bytes.NewReader(body))
		if err != nil {
			return gjson.Result{}
		}
		body, _ = io.ReadAll(io.LimitReader(r, maxInflated))
	default:
		return gjson.Result{}
	}
	return gjson.ParseBytes(body)
}

// Parse reads both of Celery's protocols. The first has in the body what the second has in the headers.
func (s *system) Parse(payload []byte) (jobs.Job, bool) { return s.job(readMessage(payload)) }

func (s *system) job(m message) (jobs.Job, bool) {
	fields, args, kwargs := m.headers, "0.", "1."
	name := fields.Get("task")
	if !name.Exists() {
		fields, args, kwargs = m.decode(), "args.", "kwargs."
		name = fields.Get("task")
	}
	j := jobs.Job{
		Class: short(name.Str), ID: short(fields.Get("id").Str), Due: due(fields.Get("eta").Str),
		Queue: m.properties.Get("delivery_info.routing_key").Str,
	}
	if j.Class == "" {
		return jobs.Job{}, false
	}
	switch path := s.pathFor(j.Class); path.root {
	case "args":
		j.Tenant = tenantIn(m.decode().Get(args + path.rest))
	case "kwargs":
		j.Tenant = tenantIn(m.decode().Get(kwargs + path.rest))
	case "headers":
		j.Tenant = tenantIn(m.headers.Get(path.rest))
	}
	return j, true
}

// due rounds an ETA up to a Unix second.
func due(eta string) int64 {
	if eta == "" {
		return 0
	}
	at, err := time.Parse(time.RFC3339Nano, eta)
	if err != nil {
		at, err = time.Parse("2006-01-02T15:04:05", eta) // A worker takes it for UTC too.
	}
	if err != nil {
		return 0
	}
	return at.Add(time.Second - 1).Unix()
}

// tenantIn also reads the tagged values in which Celery 5.3 and later write a UUID or a Decimal.
func tenantIn(v gjson.Result) string {
	if v.Type == gjson.Number {
		return short(v.Raw)
	}
	if !v.IsObject() {
		return short(v.Str)
	}
	if hex := v.Get("__value__.hex").Str; len(hex) == 32 {
		return strings.Join([]string{hex[:8], hex[8:12], hex[12:16], hex[16:20], hex[20:]}, "-")
	}
	return short(v.Get("__value__").Str)
}

func short(name string) string {
	if len(name) > maxName {
		return ""
	}
	return name
}
