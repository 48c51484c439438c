package testenv

import (
	"cmp"
	"errors"
	"fmt"
	"html"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// HBase is a standalone HBase: ZooKeeper, a master and two region servers in one JVM.
type HBase struct {
	*Process
	// URL is what hbasetable.Open takes.
	URL string
	// Root is hbase.rootdir: a directory, or the URL of one on HDFS.
	Root string

	conf string // the directory of hbase-site.xml
}

// HBaseOptions changes how HBase runs.
type HBaseOptions struct {
	// Root is where HBase keeps its files, such as a path under the URL from
	// [StartHDFS]. The default is a temporary directory.
	Root string
	// Benchmark gives the JVM its optimizing compiler and a large heap, and
	// leaves HBase's memory and flush settings as they are shipped.
	Benchmark bool
}

// hbaseStart bounds the start of a JVM that needs seconds of CPU, on a machine that others are using.
const hbaseStart = 5 * time.Minute

// NeedHBase calls [Missing] unless HBase can be started.
func NeedHBase(t T) {
	t.Helper()
	Binary(t, "java")
	hbaseJars(t)
}

// StartHBase starts HBase. That is slow, so tests should share one.
func StartHBase(t T, opts HBaseOptions) *HBase {
	t.Helper()
	java, jars, dir, zooKeeper := Binary(t, "java"), hbaseJars(t), t.TempDir(), Port(t)
	h := &HBase{URL: "hbase://" + loopback(zooKeeper), Root: cmp.Or(opts.Root, filepath.Join(dir, "root")), conf: dir}
	site := hbaseSite(dir, h.Root, zooKeeper)
	flags := quietJVM
	if opts.Benchmark {
		flags = []string{"-Xms4g", "-Xmx4g", "-XX:+UseParallelGC"}
	} else {
		site["hbase.hregion.memstore.mslab.enabled"] = "false" // it takes 2 MB for each region
	}
	writeSite(t, filepath.Join(dir, "hbase-site.xml"), site)
	log := filepath.Join(dir, "master.log")
	writeLogConfig(t, dir, log)
	h.Process = Start(t, Command{
		Path:        java,
		Args:        javaArgs(flags, dir, jars, "org.apache.hadoop.hbase.master.HMaster", "start"),
		Ready:       logged(log, "Master has completed initialization"),
		ReadyWithin: hbaseStart,
	})
	return h
}

// Tool runs one of HBase's own programs, such as "snapshot.SnapshotInfo", against
// this HBase, and returns what it printed.
func (h *HBase) Tool(t T, class string, args ...string) string {
	t.Helper()
	cmd := exec.Command(Binary(t, "java"), javaArgs(quietJVM, h.conf, hbaseJars(t), "org.apache.hadoop.hbase."+class, args...)...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", class, err, out)
	}
	return string(out)
}

func hbaseSite(dir, root string, zooKeeper int) map[string]string {
	site := map[string]string{
		"hbase.rootdir":                                 root,
		"hbase.tmp.dir":                                 dir,
		"hbase.cluster.distributed":                     "false",
		"hbase.regionservers":                           "2",
		"hbase.master.wait.on.regionservers.mintostart": "2",
		"hbase.master.wait.on.regionservers.maxtostart": "2",
		"hbase.unsafe.stream.capability.enforce":        "false",
		"hbase.wal.provider":                            "filesystem",
		"hbase.io.compress.zstd.codec":                  "org.apache.hadoop.hbase.io.compress.zstd.ZstdCodec",
		"hbase.hstore.bulkload.verify":                  "true", // so that HBase judges the order of our cells

		"hbase.zookeeper.property.clientPort":    strconv.Itoa(zooKeeper),
		"hbase.localcluster.assign.random.ports": "true",
		"hbase.master.port":                      "0",
		"hbase.regionserver.port":                "0",
		"hbase.master.info.port":                 "-1",
		"hbase.regionserver.info.port":           "-1",

		// A busy machine must not look like a dead server.
		"zookeeper.session.timeout":                    "600000",
		"zookeeper.session.timeout.localHBaseCluster":  "600000",
		"hbase.zookeeper.property.maxSessionTimeout":   "600000",
		"hbase.master.start.timeout.localHBaseCluster": "300000",
		"hbase.master.init.timeout.localHBaseCluster":  "300000",
		// Regions move when a test says so, and procedures do not idle.
		"hbase.balancer.period":                        "86400000",
		"hbase.assignment.dispatch.wait.msec":          "5",
		"hbase.procedure.remote.dispatcher.delay.msec": "5",
		"hbase.snapshot.region.wakefrequency":          "20",
		"hbase.snapshot.master.wakeMillis":             "20",
		"hbase.regionserver.msginterval":               "1000",
		"hbase.hfile.compaction.discharger.interval":   "500",
	}
	for _, name := range []string{
		"hbase.zookeeper.quorum", "hbase.zookeeper.property.clientPortAddress",
		"hbase.master.ipc.address", "hbase.regionserver.ipc.address",
		"hbase.master.hostname", "hbase.unsafe.regionserver.hostname",
	} {
		site[name] = "127.0.0.1"
	}
	return site
}

// StartHDFS starts Hadoop's mini cluster and returns its URL.
func StartHDFS(t T) string {
	t.Helper()
	java, jars, dir, port := Binary(t, "java"), hbaseJars(t), t.TempDir(), Port(t)
	details := filepath.Join(dir, "details.json")
	writeLogConfig(t, dir, filepath.Join(dir, "hdfs.log"))
	Start(t, Command{
		Path: java,
		Args: javaArgs(quietJVM, dir, jars, "org.apache.hadoop.test.MiniDFSClusterManager",
			"-format", "-nnport", strconv.Itoa(port), "-httpport", strconv.Itoa(Port(t)), "-writeDetails", details,
			"-D", "hdfs.minidfs.basedir="+filepath.Join(dir, "dfs")),
		Ready:       logged(details, "namenode_port"),
		ReadyWithin: hbaseStart,
	})
	return "hdfs://" + loopback(port)
}

// hbaseJars returns the directory that scripts/tables.mk fills.
func hbaseJars(t T) string {
	t.Helper()
	home, _ := os.UserHomeDir() // without one, the directory is missing
	dir := filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(home, ".cache")), "heatsink", "hbase-2.6.4")
	if _, err := os.Stat(dir); err != nil {
		Missing(t, "HBase (in "+dir+")")
	}
	return dir
}

// quietJVM spends the least CPU on a short life.
var quietJVM = []string{"-Xmx1500m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"}

func javaArgs(flags []string, conf, jars, class string, args ...string) []string {
	flags = append(slices.Clone(flags), "-Djava.net.preferIPv4Stack=true", "-Djava.io.tmpdir="+conf,
		"-Dorg.apache.hbase.thirdparty.io.netty.tryReflectionSetAccessible=true", "--add-modules=jdk.unsupported")
	for _, pkg := range []string{
		"java.io", "java.nio", "sun.nio.ch", "java.lang", "java.lang.reflect", "java.util", "java.util.concurrent",
		"jdk.internal.ref", "jdk.internal.misc", "sun.net.dns", "sun.net.util",
	} {
		flags = append(flags, "--add-opens=java.base/"+pkg+"=ALL-UNNAMED")
	}
	return slices.Concat(flags, []string{"-cp", conf + string(os.PathListSeparator) + filepath.Join(jars, "*"), class}, args)
}

func writeSite(t T, path string, site map[string]string) {
	t.Helper()
	var b strings.Builder
	for _, name := range slices.Sorted(maps.Keys(site)) {
		fmt.Fprintf(&b, "<property><name>%s</name><value>%s</value></property>\n", name, html.EscapeString(site[name]))
	}
	must(t, os.WriteFile(path, []byte("<configuration>\n"+b.String()+"</configuration>\n"), 0o600))
}

// writeLogConfig sends warnings to the process's output, and the master's progress to a file.
func writeLogConfig(t T, dir, masterLog string) {
	t.Helper()
	must(t, os.WriteFile(filepath.Join(dir, "log4j.properties"), []byte(`log4j.rootLogger=WARN,console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.layout=org.apache.log4j.TTCCLayout
log4j.logger.org.apache.hadoop.hbase.master.HMaster=INFO,master
log4j.appender.master=org.apache.log4j.FileAppender
log4j.appender.master.File=`+masterLog+`
log4j.appender.master.layout=org.apache.log4j.SimpleLayout
`), 0o600))
}

// logged returns a readiness check that passes once a file contains text.
func logged(path, text string) func() error {
	return func() error {
		data, err := os.ReadFile(path)
		if err == nil && !strings.Contains(string(data), text) {
			err = errors.New("it has not logged: " + text)
		}
		return err
	}
}
