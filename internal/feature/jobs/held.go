package jobs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/internal/jobrule"
	"github.com/heatsink/heatsink/internal/web"
)

const progressEvery, announceAfter = 100 * time.Millisecond, time.Second

type progress = jobengine.Progress

type findJobInput struct {
	JID string `query:"jid" required:"true" minLength:"1"`
}

func (j *Feature) routeHeld() {
	routeReading(j, web.Op("GET /v1/jobs/held", "list-held-jobs", "Count the jobs that rules hold"), j.held)
	op := web.Op("GET /v1/jobs/find", "find-job", "Say where a job is, and which rule put it there")
	routeReading(j, op, j.find)
	op = web.Op("DELETE /v1/jobs/replays/{id}", "stop-replay", "Stop a replay, on whichever node it runs")
	web.Action(j.env.Routes, op, j.stopReplay)

	api := j.env.Routes.API
	line := api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[apiv1.JobProgress](), true, "")
	longWork := func(name, summary string) huma.Operation {
		return huma.Operation{
			OperationID: name + "-jobs", Method: http.MethodPost, Path: "/v1/jobs/" + name, Summary: summary,
			Responses: map[string]*huma.Response{"200": {
				Description: "A line of progress now and then. The work stops if the caller hangs up.",
				Content:     map[string]*huma.MediaType{"application/jsonl": {Schema: line}},
			}},
		}
	}
	huma.Register(api, longWork("replay", "Put quarantined jobs back in their queues"), needsEngine(j, j.replay))
	huma.Register(api, longWork("purge", "Delete held jobs for good"), needsEngine(j, j.purge))
	evacuate := longWork("evacuate", "Give every held job back, so that Heatsink can be removed")
	huma.Register(api, evacuate, needsEngine(j, j.evacuate))
}

func oneLine(err error) string { return strings.ReplaceAll(err.Error(), "\n", "; ") }

// HeldJobs counts all the jobs that rules hold.
func (j *Feature) HeldJobs(ctx context.Context) (apiv1.HeldJobs, error) {
	return needsEngine(j, j.held)(ctx, &apiv1.JobFilter{})
}

func (j *Feature) held(ctx context.Context, in *apiv1.JobFilter) (apiv1.HeldJobs, error) {
	groups, err := j.engine.Held(ctx, *in)
	held := apiv1.HeldJobs{Groups: groups}
	var replays []jobengine.Replaying
	if len(groups) > 0 {
		replays, _ = j.engine.Replays(ctx) // The counts are worth having without them.
	}
	for _, r := range replays {
		r.Filter.State = ""
		held.Replays = append(held.Replays,
			apiv1.RunningReplay{ID: r.ID, Actor: r.Actor, Done: r.Done, Total: r.Total, JobFilter: r.Filter})
	}
	for i, g := range groups {
		held.Total += g.Count
		if n := slices.IndexFunc(replays, func(r jobengine.Replaying) bool { return r.Covers(g) }); n >= 0 {
			groups[i].Replay = replays[n].ID
		}
	}
	if err != nil && len(groups) > 0 {
		held.Warning, err = oneLine(err), nil
	}
	return held, err
}

func (j *Feature) find(ctx context.Context, in *findJobInput) (apiv1.JobLocations, error) {
	places, err := j.engine.Find(ctx, in.JID)
	found := apiv1.JobLocations{Locations: places}
	if err != nil && len(places) > 0 {
		found.Warning, err = oneLine(err), nil
	} else if err != nil {
		err = fmt.Errorf("no job with the ID %.100q was found, but some places were not searched: %s",
			in.JID, oneLine(err))
	}
	return found, err
}

func (j *Feature) replay(_ context.Context, in *web.Change[apiv1.JobReplay]) (*huma.StreamResponse, error) {
	filter := in.Body.JobFilter
	act := in.Did(apiv1.ActionReplayed, describe(filter), 0)
	return j.stream("replay", act, func(ctx context.Context, report func(progress)) (progress, error) {
		return j.engine.Replay(ctx, in.Actor(), filter, in.Body.Rate, report)
	}), nil
}

func (j *Feature) stopReplay(ctx context.Context, in *web.ChangeByID) error {
	who := in.Actor() // The replay's own entry in the history says who stopped it, and so why.
	if in.Reason() != "" {
		who += fmt.Sprintf(" (%q)", in.Reason())
	}
	found, err := withEngine(j, func() (bool, error) { return j.engine.StopReplay(ctx, in.ID, who) })
	if err == nil && !found {
		return huma.Error404NotFound(fmt.Sprintf("no replay with the id %.64q is under way", in.ID))
	}
	return err
}

func (j *Feature) purge(_ context.Context, in *web.Change[apiv1.JobPurge]) (*huma.StreamResponse, error) {
	filter := in.Body.JobFilter
	if !in.Body.All && jobrule.AnyClass(filter.Class) && filter.Tenant+filter.Queue+filter.Rule == "" {
		return nil, huma.Error422UnprocessableEntity("the purge would match every job: " +
			"name a class, tenant, queue or rule, or confirm with --all")
	}
	act := in.Did(apiv1.ActionPurged, describe(filter), 0)
	return j.stream("purge", act, func(ctx context.Context, report func(progress)) (progress, error) {
		return j.engine.Purge(ctx, filter, report)
	}), nil
}

func (j *Feature) evacuate(_ context.Context, in *web.Change[apiv1.JobPace]) (*huma.StreamResponse, error) {
	act := in.Did(apiv1.ActionEvacuated, "all held jobs", 0)
	return j.stream("evacuation", act, func(ctx context.Context, report func(progress)) (progress, error) {
		return j.engine.Evacuate(ctx, in.Body.Rate, report)
	}), nil
}

// describe words a filter for the history.
func describe(f jobengine.Filter) string {
	words := []string{cmp.Or(f.State, "held"), "jobs"}
	for _, part := range [][2]string{
		{"of class", f.Class}, {"of tenant", f.Tenant}, {"in queue", f.Queue}, {"under rule", f.Rule},
	} {
		if part[1] != "" {
			words = append(words, part[0], part[1])
		}
	}
	if f.NoTenant {
		words = append(words, "with no tenant")
	}
	return strings.Join(words, " ")
}

// record puts what work has done in the history, with why it did not finish.
func (j *Feature) record(ctx context.Context, act apiv1.Event, p progress, err error) {
	if errors.Is(err, context.Canceled) {
		act.Target += ", until the caller hung up"
	} else if err != nil {
		act.Target += " (" + oneLine(err) + ")"
	}
	if p.Done > 0 {
		act.Count = p.Done
		j.env.Interventions.Record(ctx, act)
	}
}

// stream runs work for as long as the caller listens and the node serves, writes its progress and records
// it. Work that fails before it has done anything is a problem like any other.
func (j *Feature) stream(
	name string, act apiv1.Event, work func(context.Context, func(progress)) (progress, error),
) *huma.StreamResponse {
	return &huma.StreamResponse{Body: func(hctx huma.Context) {
		r, w := humago.Unwrap(hctx)
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(j.stopping, cancel)()

		var written time.Time
		write := func(line apiv1.JobProgress) {
			w.Header().Set("Content-Type", "application/jsonl")
			// If the caller has gone, ctx says so.
			_ = json.NewEncoder(w).Encode(line)
			_ = http.NewResponseController(w).Flush()
			written = time.Now()
		}
		began, announced := time.Now(), false
		p, err := work(ctx, func(p jobengine.Progress) {
			// Long work is on record even if the node dies before its end.
			if !announced && p.Done < p.Total && time.Since(began) > announceAfter {
				start := act
				start.Action, start.Target, announced = apiv1.ActionStarted, "the "+name+" of "+act.Target, true
				j.env.Interventions.Record(ctx, start)
			}
			if p.Done > 0 && time.Since(written) >= progressEvery {
				write(p)
			}
		})
		if err != nil && j.stopping.Err() != nil {
			err = errors.New("the node is stopping")
		}
		j.record(ctx, act, p, err)
		p.Finished = err == nil
		if err != nil && p.Done == 0 && written.IsZero() {
			web.WriteProblem(w, problem(err).GetStatus(), err.Error())
			return
		} else if err != nil {
			p.Error, p.Stopped = err.Error(), errors.Is(err, jobengine.ErrStopped)
		}
		write(p)
	}}
}
