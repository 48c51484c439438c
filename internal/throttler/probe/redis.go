package probe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/redis/rueidis"

	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

type redisServer struct {
	options rueidis.ClientOption
	client  rueidis.Client
}

func openRedis(u *url.URL, timeout time.Duration) (Server, error) {
	options, err := rueidis.ParseURL(u.String())
	if err != nil {
		return nil, err
	}
	options.Dialer.Timeout, options.ConnWriteTimeout = timeout, timeout
	options.ForceSingleClient, options.DisableCache, options.DisableRetry = true, true, true
	options.ClientSetInfo, options.PipelineMultiplex = rueidis.DisableClientSetInfo, -1
	return &redisServer{options: options}, nil
}

func (s *redisServer) Close() {
	if s.client != nil {
		s.client.Close()
		s.client = nil
	}
}

func (s *redisServer) info(ctx context.Context, section string) (client.Info, error) {
	if s.client == nil {
		var err error
		s.client, err = rueidis.NewClient(s.options)
		if err != nil {
			s.Close()
			return nil, err
		}
	}
	text, err := s.client.Do(ctx, s.client.B().Info().Section(section).Build()).ToString()
	if err != nil && strings.HasPrefix(err.Error(), "NOPERM") {
		return nil, fmt.Errorf("a privilege is missing; run ACL SETUSER %s +info", s.options.Username)
	}
	fields := client.Info{}
	fields.Add(resp.AppendBulk(nil, text))
	return fields, err
}

func offset(info client.Info, field string) (uint64, error) {
	n, err := strconv.ParseUint(info[field], 10, 64)
	if err != nil {
		return 0, fmt.Errorf("INFO gives no %s", field)
	}
	return n, nil
}

func (s *redisServer) Head(ctx context.Context) (Head, error) {
	info, err := s.info(ctx, "replication")
	if err != nil {
		return Head{}, err
	}
	position, err := offset(info, "master_repl_offset")
	return Head{
		Stream: info["master_replid"], Position: position, At: time.Now(),
		Past: []string{info["master_replid2"]}, Writable: info["role"] == "master",
	}, err
}

func (s *redisServer) Links(ctx context.Context) ([]Link, error) {
	info, err := s.info(ctx, "replication")
	switch {
	case err != nil:
		return nil, err
	case info["role"] != "slave":
		return nil, ErrNotReplica
	case info["master_link_status"] != "up":
		return nil, errors.New("replication not running; the link to the primary is down")
	}
	applied, err := offset(info, "slave_repl_offset")
	received, _ := offset(info, "slave_read_repl_offset") // since Redis 6.2
	return []Link{{
		Stream:   info["master_replid"],
		Source:   net.JoinHostPort(info["master_host"], info["master_port"]),
		Received: max(received, applied),
		Applied:  applied,
		Estimate: -1,
	}}, err
}

func (s *redisServer) Replicas(ctx context.Context) ([]string, error) {
	info, err := s.info(ctx, "replication")
	var addrs []string
	for i := 0; info[fmt.Sprint("slave", i)] != ""; i++ {
		replica := info.Parts(fmt.Sprint("slave", i))
		if replica["port"] != "0" { // a backup, such as redis-cli --rdb, listens nowhere
			addrs = append(addrs, net.JoinHostPort(replica["ip"], replica["port"]))
		}
	}
	return addrs, err
}

func (s *redisServer) Query(ctx context.Context, field string) (float64, error) {
	info, err := s.info(ctx, "default")
	if err != nil {
		return 0, err
	}
	text, ok := info[field]
	if !ok {
		return 0, fmt.Errorf("INFO has no field %q", field)
	}
	return parseNumber(text)
}

var errNotSQL = errors.New("this signal needs an SQL server")

func (*redisServer) Running(context.Context) (float64, error) { return 0, errNotSQL }

func (*redisServer) HeartbeatAge(context.Context, Heartbeat) (float64, error) { return 0, errNotSQL }
