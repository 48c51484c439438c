package jobs

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"
)

// A call is what a wrapper, such as ActionMailer's job, was asked to run.
type call struct {
	class  string // as Sidekiq's UI shows it; empty if that is the wrapper's
	args   gjson.Result
	params gjson.Result // what a mailer was given by `with`
}

// WrappersOf returns the classes of Rails and Sidekiq that run a job which shows as
// this class, such as UserMailer#welcome or Report.build. It goes by the name alone.
func WrappersOf(class string) []string {
	switch {
	case strings.Contains(class, "#"):
		return []string{mailDeliveryJob, deliveryJob}
	case strings.Contains(class, "."):
		var all []string
		for _, prefix := range []string{delayedPrefix, delayedGemPrefix} {
			all = append(all, prefix+"Class", prefix+"Mailer", prefix+"Model")
		}
		return all
	}
	return nil
}

const (
	mailDeliveryJob  = "ActionMailer::MailDeliveryJob"
	deliveryJob      = "ActionMailer::DeliveryJob"
	parameterizedJob = "ActionMailer::Parameterized::DeliveryJob"
	delayedPrefix    = "Sidekiq::Extensions::Delayed"
	delayedGemPrefix = "Sidekiq::DelayExtensions::Delayed" // from Sidekiq 7 on
)

// mailCall reads the arguments of deliver_later's job, which an app may have given
// a class of its own. They begin with the mailer, its method and "deliver_now".
func mailCall(class string, args gjson.Result) (c call, ok bool) {
	if strings.TrimSuffix(args.Get("2").Str, "!") != "deliver_now" {
		return c, false
	}
	all := args.Array()
	if class == mailDeliveryJob || class == deliveryJob {
		c.class = all[0].Str + "#" + all[1].Str
	}
	rest := all[min(3, len(all)):]
	switch {
	case len(rest) == 1 && rest[0].Get("args").IsArray() && class != deliveryJob:
		c.args, c.params = rest[0].Get("args"), rest[0].Get("params")
		return c, true
	case len(rest) > 0 && class == parameterizedJob:
		c.params, rest = rest[0], rest[1:]
	}
	raws := make([]string, len(rest))
	for i, arg := range rest {
		raws[i] = arg.Raw
	}
	c.args = gjson.Parse("[" + strings.Join(raws, ",") + "]")
	return c, true
}

// maxDelayed bounds the time that YAML takes to read. Sidekiq warns from 8 KiB on.
const maxDelayed = 64 << 10

// delayedCall reads the one argument of a job of Sidekiq's delay extensions: the
// YAML of a target, a method's name, its arguments and perhaps its keywords.
func delayedCall(class string, args gjson.Result) (c call, ok bool) {
	if !strings.HasPrefix(class, delayedPrefix) && !strings.HasPrefix(class, delayedGemPrefix) {
		return c, false
	}
	text := args.Get("0").Str
	var doc yaml.Node
	if len(text) > maxDelayed || yaml.Unmarshal([]byte(text), &doc) != nil || len(doc.Content) == 0 {
		return c, false
	}
	parts := doc.Content[0].Content
	if len(parts) < 3 {
		return c, false
	}
	// An object shows in the UI with its address, which no rule could name. Its tag has its class.
	_, model, _ := strings.Cut(parts[0].Tag, ":")
	c.class = cmp.Or(model, parts[0].Value) + "." + strings.TrimPrefix(parts[1].Value, ":")

	list, _ := fromYAML(parts[2], 0).([]any)
	if len(parts) > 3 && len(parts[3].Content) > 0 {
		list = append(list, fromYAML(parts[3], 0))
	}
	asJSON, err := json.Marshal(list)
	c.args = gjson.ParseBytes(asJSON)
	return c, err == nil
}

// fromYAML returns Ruby's values as JSON can have them, with symbols and numbers as
// strings. It follows only short aliases, so the result cannot outgrow the text by much.
func fromYAML(n *yaml.Node, depth int) any {
	switch {
	case depth > maxDepth:
	case n.Kind == yaml.AliasNode && n.Alias.Kind == yaml.ScalarNode && len(n.Alias.Value) <= maxName:
		return fromYAML(n.Alias, depth)
	case n.Kind == yaml.SequenceNode:
		list := make([]any, len(n.Content))
		for i, item := range n.Content {
			list[i] = fromYAML(item, depth+1)
		}
		return list
	case n.Kind == yaml.MappingNode:
		fields := map[string]any{}
		for i := 0; i+1 < len(n.Content); i += 2 {
			name, _ := fromYAML(n.Content[i], depth+1).(string)
			fields[name] = fromYAML(n.Content[i+1], depth+1)
		}
		return fields
	case n.Kind != yaml.ScalarNode, n.Tag == "!!null", n.Tag == "!!bool":
	case n.Style == 0:
		return strings.TrimPrefix(n.Value, ":")
	default:
		return n.Value
	}
	return nil
}
