package testenv

import "runtime"

// Etcd is a running one-member etcd. Its data survives [Process.Restart].
type Etcd struct {
	*Process
	Addr string // for clients
	URL  string // Addr with http:// or https://
}

// StartEtcd starts an etcd. With certs it serves TLS only, and demands a client
// certificate from the same authority. Any args are added to its command line.
func StartEtcd(t T, certs *Certs, args ...string) *Etcd {
	t.Helper()
	path := Binary(t, "etcd")
	e, peer := &Etcd{Addr: Addr(t)}, "http://"+Addr(t)
	e.URL = "http://" + e.Addr
	if certs != nil {
		e.URL = "https://" + e.Addr
		args = append(args, "--cert-file", certs.CertFile, "--key-file", certs.KeyFile,
			"--trusted-ca-file", certs.CAFile, "--client-cert-auth")
	}
	e.Process = Start(t, Command{
		Path: path,
		Args: append(args, "--name", "test", "--data-dir", "data",
			"--listen-client-urls", e.URL, "--advertise-client-urls", e.URL,
			"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "test="+peer,
			"--heartbeat-interval", "20", "--election-timeout", "100"),
		Env: []string{"ETCD_UNSUPPORTED_ARCH=" + runtime.GOARCH}, // etcd 3.4 refuses Arm without it
		Ready: func() error {
			_, err := httpGet(certs, e.URL+"/health")
			return err
		},
	})
	return e
}
