package client

import (
	"context"
	"crypto/sha1"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// Args are the words of a command.
type Args [][]byte

// And appends values. Lists are flattened, and what is not text is printed as by fmt.
func (a Args) And(values ...any) Args {
	room := len(values)
	for _, v := range values {
		if more, ok := v.(Args); ok {
			room += len(more)
		}
	}
	a = slices.Grow(a, room)
	for _, v := range values {
		switch v := v.(type) {
		case Args:
			a = append(a, v...)
		case []string:
			for _, word := range v {
				a = append(a, []byte(word))
			}
		case []byte:
			a = append(a, v)
		case string:
			a = append(a, []byte(v))
		default:
			a = append(a, fmt.Append(nil, v))
		}
	}
	return a
}

// A Pipeline is commands that are sent together. The zero value is empty.
type Pipeline struct {
	// Wait is how long Redis may rightly take over them, beyond the backend's timeout.
	Wait time.Duration

	wire []byte
	n    int
}

// NewPipeline returns a pipeline that starts with one command.
func NewPipeline(args ...any) *Pipeline { return new(Pipeline).Add(args...) }

// Add appends a command, whose arguments are as for [Args.And].
func (p *Pipeline) Add(args ...any) *Pipeline { return p.add(Args{}.And(args...)) }

// AddText is Add for a command that is repeated for many keys. It does not allocate for each word.
func (p *Pipeline) AddText(words ...string) {
	p.wire = resp.AppendCommand(p.wire, words...)
	p.n++
}

func (p *Pipeline) add(words Args) *Pipeline {
	const framing = 8 // about what RESP adds to a word
	room := framing
	for _, word := range words {
		room += len(word) + framing
	}
	p.wire = resp.AppendCommand(slices.Grow(p.wire, room), words...)
	p.n++
	return p
}

// Append appends the commands of another pipeline.
func (p *Pipeline) Append(more *Pipeline) *Pipeline {
	p.wire = append(p.wire, more.wire...)
	p.n += more.n
	return p
}

// Len counts the commands.
func (p *Pipeline) Len() int { return p.n }

// Wire returns the commands as they are sent.
func (p *Pipeline) Wire() []byte { return p.wire }

// A Script is Lua that is sent only to a server that lacks it.
type Script struct{ source, sha string }

// NewScript returns the script with this source.
func NewScript(source string) Script {
	sum := sha1.Sum([]byte(source))
	return Script{source, hex.EncodeToString(sum[:])}
}

// Source returns the script's text.
func (s Script) Source() string { return s.source }

// Eval runs a script as Do would. args start with the number of keys.
func (c *Client) Eval(ctx context.Context, s Script, args ...any) (resp.Raw, error) {
	return s.run(ctx, c.Do, args)
}

// AskEval runs a script as Ask would.
func (c *Client) AskEval(ctx context.Context, s Script, args ...any) (resp.Raw, error) {
	return s.run(ctx, c.Ask, args)
}

func (s Script) run(
	ctx context.Context, send func(context.Context, ...any) (resp.Raw, error), args []any,
) (resp.Raw, error) {
	words := Args{}.And(args...)
	reply, err := send(ctx, "EVALSHA", s.sha, words)
	if HasCode(err, "NOSCRIPT") {
		return send(ctx, "EVAL", s.source, words)
	}
	return reply, err
}

// Int turns the results of Do into a number, which is 0 for a null.
func Int(reply resp.Raw, err error) (int, error) {
	n, _ := reply.Int()
	return int(n), err
}

// List turns the results of Do into the values of an array.
func List(reply resp.Raw, err error) (Args, error) {
	var values Args
	for v := range reply.Values() {
		values = append(values, v.Bytes())
	}
	return values, err
}

// Strings is List for text.
func Strings(reply resp.Raw, err error) ([]string, error) {
	var values []string
	for v := range reply.Values() {
		values = append(values, string(v.Bytes()))
	}
	return values, err
}

// Hash turns the results of Do, an array of names and values, into a map.
func Hash(reply resp.Raw, err error) (map[string]string, error) {
	values, err := Strings(reply, err)
	hash := make(map[string]string, len(values)/2)
	for pair := range slices.Chunk(values, 2) {
		hash[pair[0]] = pair[1]
	}
	return hash, err
}

// Scan runs SCAN, SSCAN, HSCAN or ZSCAN to the end. page sends the command with a cursor.
// visit may be given an empty page, and a value twice.
func Scan(page func(cursor string) (resp.Raw, error), visit func(Args) error) error {
	for cursor := "0"; ; {
		reply, err := page(cursor)
		if err != nil {
			return err
		}
		values, _ := List(reply.At(1), nil)
		if err := visit(values); err != nil {
			return err
		}
		cursor = string(reply.At(0).Bytes())
		if cursor == "0" {
			return nil
		}
	}
}
