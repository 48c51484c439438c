// Package dfs reaches HBase's files, on a local disk or on HDFS.
package dfs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"strings"
	"time"

	"github.com/colinmarc/hdfs/v2"
	"github.com/colinmarc/hdfs/v2/hadoopconf"
)

// FS is a file system. Missing files give errors that wrap [fs.ErrNotExist].
type FS interface {
	Open(path string) (File, error)
	ReadFile(path string) ([]byte, error)
	Stat(path string) (fs.FileInfo, error)
	Names(dir string) ([]string, error)
	// Create makes a file and, if need be, its directory. Both are open to all,
	// since HBase runs as another user and must move the file.
	Create(dir, name string) (io.WriteCloser, error)
	// Claim marks a directory as in use until the claim is closed, or its process dies.
	Claim(dir string) (io.Closer, error)
	// Sweep calls remove for each directory in parent that was claimed and is in use no more.
	// Whatever fails is left for the next sweep.
	Sweep(parent string, remove func(name string) error)
	Close() error
}

// File is for one goroutine.
type File interface {
	io.ReaderAt
	io.Closer
}

// Connect takes a location as Hadoop writes it, such as file:/hbase or
// hdfs://namenode:8020/hbase, and returns its file system and its path there.
func Connect(location, user string, timeout time.Duration) (FS, string, error) {
	if path := strings.TrimPrefix(location, "file:"); strings.HasPrefix(path, "/") {
		return local{}, path, nil
	}
	rest, ok := strings.CutPrefix(location, "hdfs://")
	if !ok {
		return nil, "", fmt.Errorf("%q is on a file system that is not supported; absolute local paths and hdfs:// are",
			location)
	}
	host, path, _ := strings.Cut(rest, "/")
	conf, err := hadoopconf.LoadFromEnvironment()
	if err != nil {
		return nil, "", fmt.Errorf("reading Hadoop's configuration: %w", err)
	}
	opts := hdfs.ClientOptionsFromConf(conf)
	if opts.KerberosClient != nil {
		return nil, "", errors.New("the Hadoop configuration asks for Kerberos, which is not supported")
	}
	opts.User, opts.Addresses = user, nameNodes(conf, host)
	opts.NamenodeDialFunc, opts.DatanodeDialFunc = dialer(timeout), dialer(timeout)
	client, err := hdfs.NewClient(opts)
	if err != nil {
		return nil, "", fmt.Errorf("cannot reach HDFS at %s: %w", host, err)
	}
	return remote{client}, "/" + path, nil
}

// nameNodes resolves host, which may name a highly available service.
func nameNodes(conf hadoopconf.HadoopConf, host string) []string {
	var addrs []string
	for id := range strings.SplitSeq(conf["dfs.ha.namenodes."+host], ",") {
		if addr := conf["dfs.namenode.rpc-address."+host+"."+strings.TrimSpace(id)]; addr != "" {
			addrs = append(addrs, addr)
		}
	}
	if len(addrs) > 0 {
		return addrs
	}
	if _, _, err := net.SplitHostPort(host); err != nil {
		host += ":8020"
	}
	return []string{host}
}

// dialer gives connections on which no read or write waits longer than timeout. The client takes no contexts.
func dialer(timeout time.Duration) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: timeout}).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return impatient{conn, timeout}, nil
	}
}

type impatient struct {
	net.Conn
	timeout time.Duration
}

func (c impatient) Read(b []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(c.timeout)) // if it is closed, Read says so
	return c.Conn.Read(b)
}

func (c impatient) Write(b []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(c.timeout))
	return c.Conn.Write(b)
}

type local struct{}

func (local) Open(path string) (File, error)        { return os.Open(path) }
func (local) ReadFile(path string) ([]byte, error)  { return os.ReadFile(path) }
func (local) Stat(path string) (fs.FileInfo, error) { return os.Stat(path) }
func (local) Close() error                          { return nil }

func (local) Names(dir string) ([]string, error) { return names(os.ReadDir(dir)) }

func (local) Create(dir, name string) (io.WriteCloser, error) {
	err := os.Mkdir(dir, 0o777)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	if err := os.Chmod(dir, 0o777); err != nil { // whatever the umask
		return nil, err
	}
	f, err := os.Create(dir + "/" + name)
	if err != nil {
		return nil, err
	}
	if err := f.Chmod(0o666); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

type remote struct{ *hdfs.Client }

func (r remote) Open(path string) (File, error)     { return r.Client.Open(path) }
func (r remote) Names(dir string) ([]string, error) { return names(r.ReadDir(dir)) }

func (r remote) Create(dir, name string) (io.WriteCloser, error) {
	if err := r.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	defaults, err := r.ServerDefaults()
	if err != nil {
		return nil, err
	}
	f, err := r.CreateFile(dir+"/"+name, defaults.Replication, defaults.BlockSize, 0o666)
	return remoteWriter{f}, err
}

type remoteWriter struct{ *hdfs.FileWriter }

// Close waits for the name node to hear of the last block, as Java's client does.
func (w remoteWriter) Close() error {
	err := w.FileWriter.Close()
	for pause := 10 * time.Millisecond; hdfs.IsErrReplicating(err) && pause < time.Minute; pause *= 2 {
		time.Sleep(pause)
		err = w.FileWriter.Close()
	}
	return err
}

func names[E interface{ Name() string }](entries []E, err error) ([]string, error) {
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name()
	}
	return names, err
}
