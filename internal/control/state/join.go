package state

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/refusal"
)

// fleetKey holds a fleetRecord. It tells a node whether etcd has the state that its file copies.
const (
	fleetKey    = "meta/fleet"
	fleetFormat = 1
	readPage    = 2000
)

type fleetRecord struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
}

// errRefused is matched by a reason not to join that waiting will not cure.
const errRefused = refusal.Kind("cannot join the fleet")

// connect returns a client once the mirror equals etcd.
func (e *etcd) connect(ctx context.Context) (*clientv3.Client, error) {
	client, err := e.dial(ctx)
	if err != nil {
		return nil, err
	}
	if err := e.load(ctx, client); err != nil {
		_ = client.Close()
		return nil, err
	}
	return client, nil
}

func (e *etcd) dial(ctx context.Context) (*clientv3.Client, error) {
	// The client must outlive ctx, but signing in must not.
	life, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, abort)()
	cfg := clientv3.Config{
		Context:     life,
		Endpoints:   e.opts.Endpoints,
		TLS:         e.opts.TLS,
		Logger:      zap.NewNop(),
		DialTimeout: requestTimeout,
		DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(failFast)},
	}
	signedIn := cfg
	signedIn.Username, signedIn.Password = e.opts.Username, e.opts.Password
	signedIn.DialOptions = []grpc.DialOption{grpc.WithChainUnaryInterceptor(signInWith(cfg), failFast)}
	client, err := clientv3.New(signedIn)
	return client, plain(err)
}

// signInWith sends each request for a token on a connection of its own. The client
// would send its expired token along, and for that etcd 3.4 refuses it a new one.
func signInWith(anonymous clientv3.Config) grpc.UnaryClientInterceptor {
	return func(
		ctx context.Context, method string, req, reply any,
		conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption,
	) error {
		if method != pb.Auth_Authenticate_FullMethodName {
			return invoke(ctx, method, req, reply, conn, opts...)
		}
		client, err := clientv3.New(anonymous)
		if err != nil {
			return err
		}
		defer client.Close()
		return client.ActiveConnection().Invoke(ctx, method, req, reply)
	}
}

// failFast makes a call fail with the reason why no member can be reached,
// such as a bad certificate. The client's default is to wait, and then report a timeout.
//
// A member that has no leader refuses a call without acting on it, so that call
// is repeated until another member is connected or the election is over.
func failFast(
	ctx context.Context, method string, req, reply any,
	conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption,
) error {
	ctx, opts = clientv3.WithRequireLeader(ctx), append(opts, grpc.WaitForReady(false))
	for {
		err := invoke(ctx, method, req, reply, conn, opts...)
		if !errors.Is(err, rpctypes.ErrGRPCNoLeader) || clock.Sleep(ctx, noLeaderPause) != nil {
			return err
		}
	}
}

// plain strips gRPC's wrapping from an error's text.
func plain(err error) error {
	if s, ok := status.FromError(err); ok && err != nil {
		text := strings.Trim(strings.TrimPrefix(s.Message(), "connection error: desc = "), `"`)
		return errors.New(strings.TrimPrefix(strings.TrimPrefix(text, "transport: "), "Error while dialing: "))
	}
	return err
}

// readFleet returns the id of the fleet in etcd, empty if there is none, and etcd's revision.
func (e *etcd) readFleet(ctx context.Context, client *clientv3.Client) (string, int64, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	key := e.opts.Prefix + fleetKey
	resp, err := pb.NewKVClient(client.ActiveConnection()).Range(ctx, &pb.RangeRequest{Key: []byte(key)})
	if err != nil {
		return "", 0, plain(err)
	}
	var fleet fleetRecord
	if len(resp.Kvs) > 0 {
		err := json.Unmarshal(resp.Kvs[0].Value, &fleet)
		if err != nil || fleet.ID == "" && fleet.Format <= fleetFormat {
			return "", 0, errRefused.Errorf("etcd key %s was not written by Heatsink: choose another etcd_prefix", key)
		}
	}
	if fleet.Format > fleetFormat {
		return "", 0, errRefused.Errorf("the state in etcd was written by a later Heatsink "+
			"(format %d; this one reads up to %d)", fleet.Format, fleetFormat)
	}
	return fleet.ID, resp.Header.Revision, nil
}

// load makes the mirror equal to etcd, having first joined the fleet if it is new to this node.
func (e *etcd) load(ctx context.Context, client *clientv3.Client) error {
	fleet, _, err := e.readFleet(ctx, client)
	if err != nil {
		return err
	}
	if fleet == "" || fleet != e.fleet {
		fleet, err = e.join(ctx, client)
		if err != nil {
			return err
		}
	}
	theirs, rev, err := e.readAll(ctx, client)
	if err != nil {
		return err
	}
	e.fleet = fleet
	e.record(append(e.mirror.changesTo(theirs), theirs[fleetKey]), rev)
	return nil
}

// join gives etcd the records that only this node has. So a single node grows
// into a fleet, and a fleet refills an etcd that lost its data.
func (e *etcd) join(ctx context.Context, client *clientv3.Client) (fleet string, err error) {
	theirs, _, err := e.readAll(ctx, client)
	if err != nil {
		return "", err
	}
	var offers []Op
	for _, ours := range e.mirror.list("") {
		other, exists := theirs[ours.key]
		if exists && slices.Contains(e.agreed, groupOf(ours.key)) && !bytes.Equal(other.value, ours.value) {
			return "", errRefused.Errorf("this node brings a different %s than the fleet in etcd has (%s): "+
				"to join that fleet as it is, start with an empty --data", groupOf(ours.key), e.opts.Prefix+ours.key)
		}
		if !exists && durable(ours.key) && ours.key != fleetKey && ours.key < inboxPrefix {
			offers = append(offers, Op{key: ours.key, value: ours.value, ttl: ours.ttl}.IfRev(0))
		}
	}
	for _, offer := range offers {
		stored, err := e.offer(ctx, client, offer)
		if err != nil {
			return "", err
		}
		if !stored && slices.Contains(e.agreed, groupOf(offer.key)) {
			return e.join(ctx, client) // another node was quicker; compare with its record
		}
	}
	if len(offers) > 0 {
		e.log.Info("copied this node's records to etcd", "records", len(offers))
	}

	// A refilled etcd keeps the old id, so that nodes which come later follow it
	// and do not bring back what was undone while they were down.
	record, err := json.Marshal(fleetRecord{Format: fleetFormat, ID: cmp.Or(e.fleet, rand.Text())})
	if err != nil {
		return "", err
	}
	if _, err := e.offer(ctx, client, Op{key: fleetKey, value: record}.IfRev(0)); err != nil {
		return "", err
	}
	fleet, _, err = e.readFleet(ctx, client)
	return fleet, err
}

func (e *etcd) offer(ctx context.Context, client *clientv3.Client, op Op) (stored bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	resp, err := e.send(ctx, client, []Op{op})
	return err == nil && resp.Succeeded, plain(err)
}

// readAll returns every record at one revision.
func (e *etcd) readAll(ctx context.Context, client *clientv3.Client) (all map[string]entry, rev int64, err error) {
	all = map[string]entry{}
	from, end := e.opts.Prefix, e.opts.Prefix+inboxPrefix
	for {
		request, cancel := context.WithTimeout(ctx, requestTimeout)
		page, err := client.Get(request, from,
			clientv3.WithRange(end), clientv3.WithLimit(readPage), clientv3.WithRev(rev))
		cancel()
		if err != nil {
			return nil, 0, plain(err)
		}
		rev = cmp.Or(rev, page.Header.Revision)
		for _, kv := range page.Kvs {
			key := strings.TrimPrefix(string(kv.Key), e.opts.Prefix)
			all[key] = entry{key: key, value: kv.Value, rev: kv.ModRevision}
			from = string(kv.Key) + "\x00"
		}
		if !page.More {
			return all, rev, nil
		}
	}
}
