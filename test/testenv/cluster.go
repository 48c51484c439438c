package testenv

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const clusterSlots = 16384

// Cluster is a Redis Cluster of three primaries, each with a replica and, to
// begin with, a third of the slots. It fails over only when told to, however
// slow the machine is.
type Cluster struct {
	// Replicas[i] follows Primaries[i]. A failover swaps the two.
	Primaries, Replicas []*Redis

	t        T
	busPorts map[*Redis]string
	moved    map[int]int // by slot, an index into Primaries
}

// StartCluster starts a cluster. It takes at most one RedisOptions, for all nodes.
func StartCluster(t T, options ...RedisOptions) *Cluster {
	t.Helper()
	c := &Cluster{t: t, busPorts: map[*Redis]string{}, moved: map[int]int{}}
	for i := range 3 {
		primary := c.startNode(firstOptions(options))
		primary.Do("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		primary.Do("CLUSTER", "ADDSLOTSRANGE", strconv.Itoa((i*clusterSlots+2)/3), strconv.Itoa(((i+1)*clusterSlots+2)/3-1))
		c.Primaries, c.Replicas = append(c.Primaries, primary), append(c.Replicas, c.startNode(firstOptions(options)))
	}
	c.gossip()
	for i, replica := range c.Replicas {
		Eventually(t, "the nodes to meet", func() error {
			_, err := replica.Try("CLUSTER", "REPLICATE", nodeID(c.Primaries[i]))
			return err
		})
	}
	c.settle()
	return c
}

func (c *Cluster) startNode(opts RedisOptions) *Redis {
	c.t.Helper()
	bus := strconv.Itoa(Port(c.t))
	args := []string{"--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-node-timeout", "120000",
		"--cluster-allow-replica-migration", "no", "--repl-ping-replica-period", "1"}
	if opts.TLS != nil {
		args = append(args, "--tls-cluster", "yes")
	}
	node := startRedis(c.t, opts, args...)
	c.busPorts[node] = bus
	return node
}

func nodeID(node *Redis) string { return node.Do("CLUSTER", "MYID").Text }

// Nodes returns the nodes that are running, primaries first.
func (c *Cluster) Nodes() []*Redis {
	return slices.DeleteFunc(slices.Concat(c.Primaries, c.Replicas), func(r *Redis) bool { return !r.Running() })
}

// URLs returns the URL of each of [Cluster.Nodes].
func (c *Cluster) URLs() []string {
	var urls []string
	for _, node := range c.Nodes() {
		urls = append(urls, node.URL())
	}
	return urls
}

// gossip has every node tell every other its state now, not at its next ping.
func (c *Cluster) gossip() {
	for _, from := range c.Nodes() {
		for _, to := range c.Nodes() {
			if from != to {
				from.Do("CLUSTER", "MEET", "127.0.0.1", strconv.Itoa(to.Port), c.busPorts[to])
			}
		}
	}
}

// settle waits until all running nodes serve, and agree with c on who is what.
func (c *Cluster) settle() {
	c.t.Helper()
	roles := map[string]string{}
	for i, primary := range c.Primaries {
		roles[nodeID(primary)] = "master -"
		if replica := c.Replicas[i]; replica.Running() {
			replica.AwaitSync()
			roles[nodeID(replica)] = "slave " + nodeID(primary)
		}
	}
	c.gossip()
	for _, node := range c.Nodes() {
		Eventually(c.t, node.Addr+" to know every node's role", func() error {
			view, known := node.Do("CLUSTER", "NODES").Text, 0
			for line := range strings.Lines(view) {
				if f := strings.Fields(line); roles[f[0]] == strings.TrimPrefix(f[2], "myself,")+" "+f[3] && f[7] == "connected" {
					known++
				}
			}
			// Valkey drops a link when it is met again, and loses what is published meanwhile.
			if known != len(roles) || strings.Contains(view, "handshake") {
				return fmt.Errorf("it has\n%s", view)
			}
			return nil
		})
		node.await("cluster_state", "ok", "CLUSTER", "INFO")
	}
}

// Slot returns the slot of key.
func (c *Cluster) Slot(key string) int {
	c.t.Helper()
	slot, err := strconv.Atoi(c.Primaries[0].Do("CLUSTER", "KEYSLOT", key).Text)
	must(c.t, err)
	return slot
}

// Owner returns the index in Primaries of the node that owns slot.
func (c *Cluster) Owner(slot int) int {
	if owner, ok := c.moved[slot]; ok {
		return owner
	}
	return slot * 3 / clusterSlots
}

// MoveSlot moves a slot and its keys to Primaries[to], as redis-cli does. If
// midway is not nil, it is called while half of the keys have moved.
func (c *Cluster) MoveSlot(slot, to int, midway func()) {
	c.t.Helper()
	source, target, number := c.Primaries[c.Owner(slot)], c.Primaries[to], strconv.Itoa(slot)
	targetID := nodeID(target)
	// migrate moves up to limit keys, and reports whether there were any.
	migrate := func(limit int) bool {
		args := []string{"MIGRATE", "127.0.0.1", strconv.Itoa(target.Port), "", "0", strconv.FormatInt(Patience.Milliseconds(), 10)}
		if target.opts.Password != "" {
			args = append(args, "AUTH", target.opts.Password)
		}
		args = append(args, "KEYS")
		keys := source.Do("CLUSTER", "GETKEYSINSLOT", number, strconv.Itoa(limit)).Elems
		for _, key := range keys {
			args = append(args, key.Text)
		}
		if len(keys) > 0 {
			source.Do(args...)
		}
		return len(keys) > 0
	}

	target.Do("CLUSTER", "SETSLOT", number, "IMPORTING", nodeID(source))
	source.Do("CLUSTER", "SETSLOT", number, "MIGRATING", targetID)
	if midway != nil {
		count, err := strconv.Atoi(source.Do("CLUSTER", "COUNTKEYSINSLOT", number).Text)
		must(c.t, err)
		migrate((count + 1) / 2)
		midway()
	}
	for more := true; more; {
		more = migrate(100)
	}
	target.Do("CLUSTER", "SETSLOT", number, "NODE", targetID)
	for _, node := range c.Primaries {
		if node != target {
			node.Do("CLUSTER", "SETSLOT", number, "NODE", targetID)
		}
	}
	c.moved[slot] = to
	c.awaitEpoch(target)
}

// awaitEpoch waits until every node has heard a primary's latest claim to its
// slots. A later move or failover could otherwise lose to that claim.
func (c *Cluster) awaitEpoch(primary *Redis) {
	c.t.Helper()
	id := nodeID(primary)
	c.gossip()
	for _, node := range c.Nodes() {
		Eventually(c.t, node.Addr+" to hear from "+primary.Addr, func() error {
			want := primary.Do("CLUSTER", "INFO").Field("cluster_my_epoch")
			for line := range strings.Lines(node.Do("CLUSTER", "NODES").Text) {
				if f := strings.Fields(line); f[0] == id && f[6] == want {
					return nil
				}
			}
			return fmt.Errorf("it does not know epoch %s", want)
		})
	}
}

// Failover has Primaries[i] hand over to its replica, and then follow it. No
// write is lost. These are the steps of a plain CLUSTER FAILOVER, without the
// election, which a slow machine can lose and not retry for minutes.
func (c *Cluster) Failover(i int) {
	c.t.Helper()
	old := c.Primaries[i]
	old.pauseInSync(c.Replicas[i])
	c.Replicas[i].Do("CLUSTER", "FAILOVER", "TAKEOVER")
	old.await("role", "slave", "INFO", "replication")
	old.Do("CLIENT", "UNPAUSE")
	c.promoted(i)
}

// Crash kills Primaries[i] and promotes its replica, which has every
// acknowledged write. If onPromotion is not nil it is called right then, before
// Crash waits for the other nodes to learn of it.
func (c *Cluster) Crash(i int, onPromotion func()) {
	c.t.Helper()
	c.Primaries[i].pauseInSync(c.Replicas[i])
	c.Primaries[i].Kill()
	c.Replicas[i].Do("CLUSTER", "FAILOVER", "TAKEOVER")
	if onPromotion != nil {
		onPromotion()
	}
	c.promoted(i)
}

func (c *Cluster) promoted(i int) {
	c.t.Helper()
	c.Primaries[i], c.Replicas[i] = c.Replicas[i], c.Primaries[i]
	c.awaitEpoch(c.Primaries[i])
	c.settle()
}
