package jobengine_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/jobs"
)

// Sidekiq 7 and 8 speak RESP3, mix letter cases on one connection, and differ
// from 6 and from each other in their times, wrappers and current attributes.
func TestWireFormsOfSidekiq7And8(t *testing.T) {
	for version, form := range map[string]struct{ wrapper, time, cattr string }{
		"7": {"ActiveJob::QueueAdapters::SidekiqAdapter::JobWrapper", "1798212887.0007234", `{"account":9007199254740993}`},
		"8": {"Sidekiq::ActiveJob::Wrapper", "1798213167448", `[[{"_aj_serialized":"ActiveJob::Serializers::SymbolSerializer","value":"account"},` +
			`{"_aj_globalid":"gid://shop/Account/9007199254740993"}]]`},
	} {
		t.Run(version, func(t *testing.T) {
			const tenant = "9007199254740993"
			n := start(t, jobengine.Options{}, quarantine(tenant))
			must(n.Retarget(map[string]string{"default": "args.0", "ReportJob": "cattr.account"}))()
			ctx, conn := t.Context(), n.dial()
			report := func(id string) string {
				return fmt.Sprintf(`{"retry":true,"queue":"default","wrapped":"ReportJob","args":[{"job_class":"ReportJob","arguments":[1.0]}],`+
					`"class":%q,"jid":%q,"created_at":%s,"cattr":%s,"enqueued_at":%[3]s}`, form.wrapper, id, form.time, form.cattr)
			}
			// The neighbouring ID is the same number as a float.
			allowed := fmt.Sprintf(`{"retry":true,"queue":"default","args":[9007199254740992],"class":"RecordJob","jid":"ok","created_at":%s}`, form.time)
			pipeline := func(commands ...[]string) (last string) {
				must(0, conn.Send(commands...))
				for _, command := range commands {
					reply := must(conn.Receive())
					if last = reply.String(); reply.IsError() && command[0] != "CLIENT" {
						t.Fatalf("%v: %v", command, reply)
					}
				}
				return last
			}
			push := func(payloads ...string) {
				pipeline([]string{"sadd", "queues", "default"}, append([]string{"lpush", "queue:default"}, payloads...))
			}
			pipeline([]string{"HELLO", "3"}, []string{"CLIENT", "SETINFO", "LIB-NAME", "redis-client"}, []string{"INFO"})

			push(report("now"), allowed)
			equal(t, "the fetch", pipeline([]string{"brpop", "queue:default", "2"}), "[queue:default "+allowed+"]")
			equal(t, "an idle fetch", must(conn.Do("brpop", "queue:default", "0.05")).Kind, '_')

			pipeline([]string{"zadd", "schedule", "1798212889.0033", report("later")}, []string{"zadd", "retry", "1798212889.5", report("again")})
			equal(t, "quarantined before they are due", n.held(jobengine.Quarantined), 1)
			poll := pipeline([]string{"script", "load",
				`local due = redis.call('zrange', KEYS[1], '-inf', ARGV[1], 'byscore', 'limit', 0, 1)[1] redis.call('zrem', KEYS[1], due) return due`})
			for _, set := range []string{"retry", "schedule"} {
				push(pipeline([]string{"EVALSHA", poll, "1", set, "1798212890"}))
			}
			equal(t, "the held bytes", must(n.Find(ctx, "later"))[0].Payload, report("later"))
			top := must(n.Top(ctx))[0]
			top.Rate = 0
			equal(t, "the culprit", top, jobengine.Load{Class: "ReportJob", Tenant: tenant, Enqueued: 3, Failures: 1, Held: 3})

			beat := func(quiet string) {
				pipeline([]string{"MULTI"}, []string{"unlink", "host:1:ab:work"},
					[]string{"hset", "host:1:ab:work", "tid", fmt.Sprintf(`{"queue":"default","payload":%q,"run_at":1798213167}`, allowed)}, []string{"EXEC"},
					[]string{"MULTI"}, []string{"sadd", "processes", "host:1:ab"},
					[]string{"hset", "host:1:ab", "info", `{"queues":["default","slow"],"weights":[{"default":0,"slow":0}]}`, "beat", "1798213167.448", "quiet", quiet},
					[]string{"expire", "host:1:ab", "60"}, []string{"rpop", "host:1:ab-signals"}, []string{"EXEC"})
			}
			reroute := jobs.Rule{Action: jobs.Reroute, Class: "RecordJob", ToQueue: "slow"}
			beat("false")
			must(0, n.Check(ctx, reroute))
			equal(t, "the running job", must(n.Taken(ctx))[0].Job.ID, "ok")
			beat("true")
			equal(t, "a quiet worker serves nothing", errors.Is(n.Check(ctx, reroute), jobengine.ErrRefused), true)
		})
	}
}
