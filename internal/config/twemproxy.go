package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/heatsink/heatsink/internal/redis/twemproxy"
)

// Twemproxy is twemproxy's configuration file.
type Twemproxy struct {
	File  string
	Pools []*Pool
}

// A Pool is one of twemproxy's, in Heatsink's terms. Only one without Mistakes can be served.
type Pool struct {
	Name string
	// Memcached pools have one mistake, which says so.
	Memcached bool
	// Mistakes are the settings that are refused, and Ignored those that have no effect here.
	Mistakes, Ignored []Mistake

	settings poolSettings
	shards   map[string]URL
	ring     *twemproxy.Ring
}

// poolSettings is a pool as it is written. Numbers that Heatsink ignores are still checked.
type poolSettings struct {
	Listen       Addr         `yaml:"listen"`
	Redis        bool         `yaml:"redis"`
	Hash         string       `yaml:"hash"`
	HashTag      string       `yaml:"hash_tag"`
	Distribution string       `yaml:"distribution"`
	Servers      []poolServer `yaml:"servers"`
	Auth         Secret       `yaml:"redis_auth"`
	DB           int          `yaml:"redis_db"`
	Timeout      int32        `yaml:"timeout"`

	AutoEjectHosts     bool `yaml:"auto_eject_hosts"`
	ServerRetryTimeout int  `yaml:"server_retry_timeout"`
	ServerFailureLimit int  `yaml:"server_failure_limit"`
	ServerConnections  int  `yaml:"server_connections"`
	ClientConnections  int  `yaml:"client_connections"`
	Backlog            int  `yaml:"backlog"`
	Preconnect         bool `yaml:"preconnect"`
	TCPKeepAlive       bool `yaml:"tcpkeepalive"`
	ReusePort          bool `yaml:"reuseport"`
}

func (s *poolSettings) setDefaults() { s.Hash, s.Distribution = "fnv1a_64", twemproxy.Ketama }

func (s *poolSettings) check(p *problems) {
	if s.Listen == "" {
		p.add("listen", "is missing")
	}
	p.oneOf("hash", s.Hash, twemproxy.Hashes()...)
	if s.Distribution == "random" {
		p.add("distribution", "random is refused: it gives a key no one server, so reads would miss")
	}
	p.oneOf("distribution", s.Distribution, twemproxy.Ketama, twemproxy.Modula)
	if p.given("hash_tag") && len(s.HashTag) != 2 {
		p.add("hash_tag", `must be two characters in quotes, such as "{}"`)
	}
	for key, n := range map[string]int{"redis_db": s.DB, "timeout": int(s.Timeout)} {
		if n < 0 {
			p.add(key, "must not be below zero")
		}
	}
	if len(s.Servers) == 0 {
		p.add("servers", "must list at least one server")
	}
	if s.database() != s.DB && slices.ContainsFunc(s.Servers, s.selects) {
		p.add("redis_db", "is refused: twemproxy uses it over TCP, and database 0 over a Unix socket, so these "+
			"servers differ; run SWAPDB 0 %d on those reached over TCP, and remove redis_db", s.DB)
	}
	labels := map[string]bool{}
	for i, server := range s.Servers {
		if labels[server.label] {
			p.add(item("servers", i), "has the name of an earlier server")
		}
		labels[server.label] = true
	}
}

// selects reports whether redis_db takes effect on a server. twemproxy sends SELECT before AUTH, and overlooks
// the refusal. Over a Unix socket it sends none.
func (s *poolSettings) selects(server poolServer) bool { return s.Auth == "" && server.path == "" }

// database returns the one that twemproxy really uses.
func (s *poolSettings) database() int {
	if slices.ContainsFunc(s.Servers, func(server poolServer) bool { return !s.selects(server) }) {
		return 0
	}
	return s.DB
}

// noteIgnored names the settings that are given and have no effect.
func (s *poolSettings) noteIgnored(p *problems) {
	const neverEjects = "Heatsink never gives a server's keys to another, and they get errors while it is down"
	why := map[string]string{
		"server_retry_timeout": "Heatsink ejects no server, and keeps trying one that is down",
		"server_failure_limit": "Heatsink ejects no server",
		"server_connections":   "Heatsink opens as many connections as it needs",
		"preconnect":           "Heatsink always connects at its start",
		"client_connections":   "max_clients, in Heatsink's own configuration, limits the clients",
		"backlog":              "Heatsink uses the system's limit",
		"tcpkeepalive":         "Heatsink always uses keepalives",
		"reuseport":            "each node needs an address of its own",
	}
	if s.AutoEjectHosts {
		why["auto_eject_hosts"] = neverEjects + ". Turn it off in twemproxy while both serve, " +
			"or they will disagree during an outage"
	}
	if s.database() != s.DB {
		why["redis_db"] = "twemproxy itself uses database 0 along with redis_auth or a Unix socket, and so does " +
			"Heatsink; if yours is patched, set redis.database in Heatsink's own configuration"
	}
	for key, reason := range why {
		if p.given(key) {
			p.add(key, "is ignored: %s", reason)
		}
	}
}

// A poolServer is a line of servers.
type poolServer struct {
	host, path string // one of the two
	label      string
	weight     uint32
}

var serverLine = regexp.MustCompile(`^(?:(/.*)|([^/@\s]+):(\d+)):(\d+)(?: +(\S+))?$`)

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *poolServer) UnmarshalText(text []byte) error {
	parts := serverLine.FindStringSubmatch(string(text))
	if parts == nil {
		return errors.New("must be HOST:PORT:WEIGHT or /PATH:WEIGHT, and may go on with a space and a name")
	}
	path, host, port, name := parts[1], parts[2], parts[3], parts[5]
	weight, err := strconv.ParseUint(parts[4], 10, 31)
	if err != nil || weight == 0 {
		return errors.New("must have a weight from 1 to 2,147,483,647")
	}
	// The colon stays even after a path. Memcached's port is left out, as libmemcached does.
	*s = poolServer{path: path, label: cmp.Or(name, path+host+":"+port), weight: uint32(weight)}
	if path != "" {
		return nil
	}
	number, _ := strconv.Atoi(port)
	if number == 11211 {
		s.label = cmp.Or(name, host)
	}
	s.host = net.JoinHostPort(strings.ToLower(strings.Trim(host, "[]")), strconv.Itoa(number))
	_, err = ParseURL(s.url("").Reveal(""))
	if err != nil {
		return errors.New("must have a host's name or address, and a port from 1 to 65535")
	}
	return nil
}

func (s poolServer) url(password Secret) URL {
	u := url.URL{Scheme: "redis", Host: s.host}
	if s.path != "" {
		u = url.URL{Scheme: "unix", Path: s.path}
	}
	if password != "" {
		u.User = url.UserPassword("", password.Reveal())
	}
	return URL{Secret(u.String())}
}

// ReadTwemproxy reads twemproxy's file, in which ${VAR} means nothing. unsignedChar is as in [twemproxy.Pool].
func ReadTwemproxy(path string, unsignedChar bool) (*Twemproxy, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	return parseTwemproxy(path, data, unsignedChar)
}

func parseTwemproxy(name string, data []byte, unsignedChar bool) (*Twemproxy, error) {
	root, err := readDocument(name, data)
	if err != nil {
		return nil, err
	}
	if root == nil || root.Kind != yaml.MappingNode || len(root.Content) == 0 {
		return nil, fileError(name, 0, "the file holds no pool of twemproxy's")
	}
	top := newFindings()
	d := &decoder{findings: top}
	file := &Twemproxy{File: name}
	for _, entry := range d.pairs(root, "") {
		file.Pools = append(file.Pools, readPool(d, entry, unsignedChar))
	}
	if len(top.mistakes) > 0 {
		return nil, &Error{name, top.sorted()}
	}
	if d.values >= maxValues {
		return nil, fileError(name, 0, "the file has over %d values", maxValues)
	}
	return file, nil
}

// readPool keeps a pool's mistakes apart, so that they do not stop another pool from being served.
func readPool(d *decoder, entry pair, unsignedChar bool) *Pool {
	pool, key := &Pool{Name: entry.name}, join("", entry.name)
	d.findings = newFindings()
	d.lines[key] = entry.line
	p := &problems{d.findings, key}
	setDefaults(reflect.ValueOf(&pool.settings).Elem())
	d.decode(entry.value, reflect.ValueOf(&pool.settings).Elem(), key)
	if !pool.settings.Redis && !p.failed("redis") && len(pool.settings.Servers) > 0 {
		const why = "is refused: without `redis: true` it is a memcached pool, and Heatsink serves only Redis"
		pool.Memcached, pool.Mistakes = true, []Mistake{{entry.line, key, why}}
		return pool
	}
	if !p.failed("") {
		pool.settings.check(p)
	}
	if len(d.mistakes) == 0 {
		if err := pool.place(unsignedChar); err != nil {
			p.add("servers", "%v", err)
		}
	}
	pool.Mistakes = d.sorted()
	d.mistakes = nil
	pool.settings.noteIgnored(p)
	if listen := pool.settings.Listen; listen != "" && !listen.Loopback() {
		p.add("listen", "only its port is used, on 127.0.0.1, since Heatsink passes on more commands than twemproxy "+
			"does; to serve other machines, give --listen %s", listen)
	}
	pool.Ignored = d.sorted()
	return pool
}

// place makes a shard of each address, named after the first of its servers.
func (pool *Pool) place(unsignedChar bool) (err error) {
	s := &pool.settings
	placing := twemproxy.Pool{
		Hash: s.Hash, Distribution: s.Distribution, Tag: twemproxy.Tag(s.HashTag), UnsignedChar: unsignedChar,
	}
	servers := slices.SortedFunc(slices.Values(s.Servers), func(a, b poolServer) int {
		return twemproxy.CompareLabels(a.label, b.label)
	})
	pool.shards = map[string]URL{}
	names := map[URL]string{}
	for _, server := range servers[:min(len(servers), twemproxy.MaxServers+1)] {
		u := server.url(s.Auth)
		if names[u] == "" {
			names[u] = pool.freeName(server.label)
			pool.shards[names[u]] = u
		}
		placing.Servers = append(placing.Servers,
			twemproxy.Server{Label: server.label, Weight: server.weight, Shard: names[u]})
	}
	pool.ring, err = twemproxy.NewRing(placing)
	return err
}

var notInName = regexp.MustCompile(`[^\w.:-]+`)

// freeName returns the label if a shard may have that name, and otherwise one like it.
func (pool *Pool) freeName(label string) string {
	stem := label
	if !validName.MatchString(stem) {
		stem = notInName.ReplaceAllString(stem, "-")
		stem = cmp.Or(strings.Trim(stem[max(len(stem)-90, 0):], "_.:-"), "shard")
	}
	name := stem
	for n := 2; !pool.shards[name].IsZero(); n++ {
		name = fmt.Sprintf("%.90s-%d", stem, n)
	}
	return name
}

// Choose returns the named pool or, without a name, the only one for Redis. Its error is an [*Error].
func (t *Twemproxy) Choose(name string) (*Pool, error) {
	pools, err := t.Candidates(name)
	if err != nil {
		return nil, err
	}
	if len(pools) > 1 {
		const several = "the file has several pools; pick one of %s with --twemproxy-pool"
		return nil, fileError(t.File, 0, several, namesOf(pools))
	}
	if mistakes := pools[0].Mistakes; len(mistakes) > 0 {
		return nil, &Error{t.File, mistakes}
	}
	return pools[0], nil
}

// Candidates returns the named pool or, without a name, all that may be meant for Redis. Its error is an [*Error].
func (t *Twemproxy) Candidates(name string) ([]*Pool, error) {
	pools := slices.DeleteFunc(slices.Clone(t.Pools), func(p *Pool) bool {
		return name != "" && p.Name != name || name == "" && p.Memcached
	})
	switch {
	case len(pools) > 0:
		return pools, nil
	case name != "":
		return nil, fileError(t.File, 0, "there is no pool %q; the file has %s", name, namesOf(t.Pools))
	}
	refused := &Error{File: t.File}
	for _, pool := range t.Pools {
		refused.Mistakes = append(refused.Mistakes, pool.Mistakes...)
	}
	return nil, refused
}

func namesOf(pools []*Pool) string {
	var names []string
	for _, pool := range pools {
		names = append(names, strconv.Quote(join("", pool.Name)))
	}
	return strings.Join(names, ", ")
}

// UsePool adds a pool's servers to the shards. What the configuration itself gives wins over the pool's other settings.
func (c *Config) UsePool(pool *Pool) {
	shards := map[string]URL{}
	if c.Redis != nil {
		maps.Copy(shards, c.Redis.Shards)
	}
	maps.Copy(shards, pool.shards)
	c.UseShards(shards)
	c.Redis.Ring = pool.ring
	s := pool.settings
	if !c.Given("redis.database") {
		c.Redis.Database, c.Redis.PoolDatabase = s.database(), s.DB
	}
	if !c.Given("redis.timeout") {
		c.Redis.Timeout = time.Duration(s.Timeout) * time.Millisecond
	}
	if c.Given("listen") {
		return
	}
	c.Listen = s.Listen
	if _, port, _ := net.SplitHostPort(string(s.Listen)); !s.Listen.Loopback() {
		c.Listen = Addr("127.0.0.1:" + port)
	}
}

// IsTwemproxy reports whether a file looks like twemproxy's: some section of it has servers, as none of Heatsink's has.
func IsTwemproxy(path string) bool {
	data, _ := readFile(path) // Whoever reads it next reports what is wrong.
	root, _ := readDocument(path, data)
	if root == nil {
		return false
	}
	d := &decoder{findings: newFindings()}
	return slices.ContainsFunc(d.pairs(root, ""), func(section pair) bool {
		return slices.ContainsFunc(d.pairs(section.value, ""), func(p pair) bool { return p.name == "servers" })
	})
}
