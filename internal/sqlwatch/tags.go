package sqlwatch

import (
	"cmp"
	"net/url"
	"regexp"
	"strings"
)

const maxName = 200 // bytes of a job, a tenant or an app

// tag matches key='value' as sqlcommenter writes it, or key:value as marginalia does.
var tag = regexp.MustCompile(`(?:^|,)\s*([\w.-]+)(?:\s*=\s*'((?:\\.|[^'\\])*)'|:([^,]*))`)

// readTags finds whose statement it is in its comments.
func readTags(comments []string) Who {
	tags := map[string]string{}
	for _, c := range comments {
		c = strings.TrimSuffix(strings.TrimLeft(strings.TrimSpace(c), "/*-#"), "*/")
		// Java and PHP write a space as +. The others encode a +, so a bare one is always a space.
		for _, m := range tag.FindAllStringSubmatch(c, -1) {
			value := strings.TrimSpace(m[3])
			if m[2] != "" {
				value = decode(strings.NewReplacer("%%", "%", `\'`, "'", "+", " ").Replace(m[2]))
			}
			tags[m[1]] = cmp.Or(tags[m[1]], name(value))
		}
	}
	app := cmp.Or(tags["namespaced_controller"], tags["controller_with_namespace"], tags["controller"])
	if app != "" && tags["action"] != "" {
		app += "#" + tags["action"]
	}
	return Who{
		Job:    cmp.Or(tags["job"], tags["sidekiq_job"], tags["job_class"], tags["celery_task"], tags["task"]),
		Tenant: cmp.Or(tags["tenant"], tags["tenant_id"]),
		App:    cmp.Or(app, tags["route"], tags["application"], tags["app_name"]),
	}
}

// readName finds whose connection it is in its name: job:JOB/TENANT, or else the name of an app.
func readName(connection string) Who {
	tags, ok := strings.CutPrefix(connection, "job:")
	if !ok {
		return Who{App: name(busy.ReplaceAllString(connection, ""))}
	}
	job, tenant, _ := strings.Cut(tags, "/")
	return Who{Job: name(decode(job)), Tenant: name(decode(tenant))}
}

// busy is the end of the title of a Sidekiq process, which Rails takes for its connections' name.
var busy = regexp.MustCompile(` \[\d+ of \d+ busy\].*`)

func decode(value string) string {
	if decoded, err := url.PathUnescape(value); err == nil {
		return decoded
	}
	return value
}

func name(value string) string { return shorten(value, maxName) }
