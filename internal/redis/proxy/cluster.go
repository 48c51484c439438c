package proxy

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net"
	"strings"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/shard"
)

// cluster answers CLUSTER in front of a Redis Cluster. The proxy appears as a
// cluster of one node that owns every slot, so cluster clients stay with it.
func (s *session) cluster(e *errand) resp.Raw {
	addr := cmp.Or(s.server.opts.Advertise, s.conn.LocalAddr().String())
	host, portText, _ := net.SplitHostPort(addr)
	port, _ := resp.ParseInt([]byte(portText))
	sum := sha256.Sum256([]byte(addr))
	id, protocol := hex.EncodeToString(sum[:20]), s.identity.Protocol

	switch sub := strings.ToLower(string(e.Args[1])); sub {
	case "myid", "myshardid":
		return resp.AppendBulk(nil, id)
	case "slots":
		b := appendSlotRange(resp.AppendArray(resp.AppendArray(nil, 1), 3))
		b = resp.AppendBulk(resp.AppendInt(resp.AppendBulk(resp.AppendArray(b, 4), host), port), id)
		return resp.AppendMap(b, protocol, 0)
	case "shards":
		b := resp.AppendMap(resp.AppendArray(nil, 1), protocol, 2)
		b = appendSlotRange(resp.AppendArray(resp.AppendBulk(b, "slots"), 2))
		b = resp.AppendMap(resp.AppendArray(resp.AppendBulk(b, "nodes"), 1), protocol, 7)
		for _, word := range []string{"id", id, "ip", host, "endpoint", host, "role", "master", "health", "online"} {
			b = resp.AppendBulk(b, word)
		}
		portName := "port"
		if s.server.opts.TLS != nil {
			portName = "tls-port"
		}
		b = resp.AppendInt(resp.AppendBulk(b, portName), port)
		return resp.AppendInt(resp.AppendBulk(b, "replication-offset"), 0)
	case "nodes":
		return resp.AppendText(nil, protocol,
			fmt.Sprintf("%s %s:%d@0 myself,master - 0 0 1 connected 0-%d\n", id, host, port, shard.Slots-1))
	case "replicas", "slaves":
		return resp.AppendArray(nil, 0)
	case "countkeysinslot", "getkeysinslot":
		if len(e.Args) > 2 {
			if slot, _ := resp.ParseInt(e.Args[2]); slot >= 0 && slot < shard.Slots {
				e.Shard = e.round.topology.Owner(int(slot))
			}
		}
		return s.administer(e)
	case "info", "keyslot", "help":
		return s.administer(e)
	default:
		return resp.Errorf("ERR heatsink: CLUSTER %.32s is for one node; connect to that node itself", e.Args[1])
	}
}

func appendSlotRange(b []byte) []byte { return resp.AppendInt(resp.AppendInt(b, 0), shard.Slots-1) }
