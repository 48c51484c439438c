package jobengine

import (
	"context"
	"errors"
	"fmt"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// errNoScripts means that Redis lets neither a client nor the node keep a copy of a job.
var errNoScripts = errors.New("the Redis user in the node's URL needs EVAL, and the keys " + formatPrefix + "*")

// forbidden reports whether Redis refused a script for want of a permission. Inside a
// script, that has no code of its own.
func forbidden(err error) bool { return client.HasCode(err, "NOPERM", "ERR") }

// evalFor runs a script in the place of a client's command. It runs as the client, so that
// Redis applies its ACL. If that ACL is too narrow for the script, but allows the command
// itself, it runs as the node.
func (e *Engine) evalFor(c *call.Call, s client.Script, args client.Args) (resp.Raw, error) {
	ctx := context.WithoutCancel(e.life)
	if !e.dealer.busy() || e.mayScript(c) { // A deal must not be refused halfway.
		reply, err := e.source.As(c.Batch.Identity).Eval(ctx, s, args)
		if !forbidden(err) {
			return reply, err
		}
	}
	if err := e.permits(c); err != nil {
		return nil, err
	}
	reply, err := e.source.Eval(ctx, s, args)
	if forbidden(err) {
		return nil, fmt.Errorf("%w: %s", errNoScripts, reply.Bytes())
	}
	return reply, err
}

// permits returns Redis's refusal if the client may not run its command.
func (e *Engine) permits(c *call.Call) error {
	if !e.mayMulti(c) {
		return fmt.Errorf("%w, and the client's needs those or MULTI", errNoScripts)
	}
	_, queued := c.Shard.Rehearse(e.life, c.Batch.Identity, c.Wire)
	if queued.IsErrorWith("OOM") { // Redis checks the ACL first.
		return nil
	}
	return e.source.Check(c.Cmd.Name, queued)
}

// unkept sends a client's command as it is, where Redis gives no way to keep a copy.
func (e *Engine) unkept(ctx context.Context, c *call.Call) (resp.Raw, backend.Outcome) {
	e.opts.Backend.Notice("a node that is killed can lose the jobs that it is handing out: " + errNoScripts.Error())
	return c.Batch.Client.Do(ctx, c.Args...)
}

// answer turns the result of work for a client into its reply.
func answer(reply resp.Raw, err error) (resp.Raw, backend.Outcome) {
	if err == nil {
		return reply, backend.Replied
	}
	if refusal, ok := errors.AsType[*client.ServerError](err); ok {
		return resp.Errorf("%s", refusal.Text), backend.Replied
	}
	// Whatever was taken goes back, so to the client nothing has happened.
	return resp.Errorf("ERR heatsink: %v; no job was taken", err), backend.NotSent
}

// Guard runs a client's command that may take a job out of a sorted set, in one step with keeping a
// copy. The job is the member, or with none the first. If the set had it, kept must see that the ticket is settled.
func (e *Engine) Guard(
	ctx context.Context, c *call.Call, set, member []byte, kept func(reply resp.Raw, payload []byte, t Ticket),
) (resp.Raw, backend.Outcome) {
	t := e.keeper.issue()
	var copied, reply resp.Raw
	err := e.keeper.forgetting(1, func(copies client.Args) (err error) {
		copied, reply, err = e.copyAndRun(ctx, c, client.Args{}.And(1, set, t.header(), member, copies))
		return err
	})
	switch {
	case err != nil:
		t.Settle(false)
	case copied.IsNull():
		t.Settle(true)
	default:
		t.copies = client.Args{t.field(1)}
		kept(reply, copied.Bytes(), t)
	}
	if errors.Is(err, errNoScripts) {
		return e.unkept(ctx, c)
	}
	return answer(reply, err)
}

// copyAndRun runs copy.lua and then a client's command, and returns both replies.
func (e *Engine) copyAndRun(ctx context.Context, c *call.Call, args client.Args) (copied, reply resp.Raw, err error) {
	p := client.NewPipeline("MULTI").Add("EVAL", copyScript.Source(), args).Add(client.Args(c.Args)).Add("EXEC")
	if e.mayScript(c) && e.mayMulti(c) {
		replies, err := e.source.As(c.Batch.Identity).Run(context.WithoutCancel(ctx), p)
		for _, reply := range replies {
			err = errors.Join(err, e.source.Check(c.Cmd.Name, reply))
		}
		if err != nil {
			return nil, nil, err
		}
		copied, reply = replies[3].At(0), replies[3].At(1)
		if reply.IsNull() {
			reply = resp.Null(c.Batch.Identity.Protocol, '$')
		}
		return copied, reply, e.source.Check("EVAL", copied)
	}
	// The client's command cannot run as the node, so here there are two steps.
	copied, err = e.evalFor(c, copyScript, args)
	if err != nil {
		return nil, nil, err
	}
	reply, outcome := c.Batch.Client.Do(ctx, c.Args...)
	if outcome != backend.Replied {
		return nil, nil, e.source.Check(c.Cmd.Name, reply)
	}
	return copied, reply, nil
}

// probe fails if the user lacks the engine's keys, or a kind of command that its scripts use.
const probe = `redis.call('HDEL', KEYS[1], '') redis.call('ZCARD', KEYS[2]) redis.call('SCARD', KEYS[2])
return redis.call('TIME')`

// dealProbe comes before probe while there are fair queues, and tries each command that those take.
const dealProbe = `local call, key = redis.call, KEYS[3]
call('UNLINK', key) call('RPUSH', key, 0) call('LSET', key, 0, 0) call('LLEN', key) call('LINDEX', key, 0)
call('LRANGE', key, 0, 0) call('LPOS', key, 0) call('LREM', key, 0, 0) call('RPOP', key)
call('ZADD', key, 0, 0) call('ZRANGE', key, 0, 0) call('ZCOUNT', key, 0, 0) call('ZSCORE', key, 0) call('ZREM', key, 0)
call('HSET', key, 0, 0) call('HINCRBY', key, 0, 0) call('HGET', key, 0) call('HMGET', key, 0) call('HDEL', key, 0)
`

// mayScript reports whether a client may run the engine's scripts, for where a refusal would
// come too late. Redis is asked once for each connection.
func (e *Engine) mayScript(c *call.Call) bool {
	w, id := e.workerOf(c.Batch.Client), c.Batch.Identity
	script, allowed := probe, &w.scriptsAs
	if e.dealer.busy() {
		script, allowed = dealProbe+probe, &w.dealsAs
	}
	if *allowed != id {
		own := e.keys.own
		_, err := e.source.As(id).Ask(e.life, "EVAL", script, 3, own+"takers", own+"none", own+"probe")
		if err == nil {
			*allowed = id
		}
		return !forbidden(err) // Any other trouble will befall the command too.
	}
	return true
}

// mayMulti reports whether a client may begin a transaction. Without one, its commands would run singly.
func (e *Engine) mayMulti(c *call.Call) bool {
	w, id := e.workerOf(c.Batch.Client), c.Batch.Identity
	if w.multiAs != id {
		if multi, _ := c.Shard.Rehearse(e.life, id, nil); !multi.IsError() {
			w.multiAs = id
		}
	}
	return w.multiAs == id
}

// A worker is what the engine remembers of a connection. That connection's session owns it.
type worker struct {
	scriptsAs, dealsAs, multiAs backend.Identity // as whom it is known to be allowed those
	polls                       []string         // the keys that it pops from without blocking
	hasFetched                  bool
	foundNothing                bool
}

// maxPolls bounds worker.polls.
const maxPolls = 64

func (e *Engine) workerOf(c call.Client) *worker {
	known, ok := e.workers.Load(c)
	if !ok {
		known = new(worker)
		e.workers.Store(c, known)
		c.OnClose(func() { e.workers.Delete(c) })
	}
	w, _ := known.(*worker)
	return w
}
