package testenv

import (
	"fmt"
	"net/http"
	"runtime"
	"time"
)

// Etcd is a running one-member etcd. Its data survives [Process.Restart].
type Etcd struct {
	*Process
	Addr string // for clients
	URL  string // Addr with http:// or https://
}

// StartEtcd starts an etcd. With certs it serves TLS only, and demands a client
// certificate from the same authority.
func StartEtcd(t T, certs *Certs) *Etcd {
	t.Helper()
	path := Binary(t, "etcd")
	e, peer := &Etcd{Addr: Addr(t)}, "http://"+Addr(t)
	e.URL = "http://" + e.Addr
	transport := &http.Transport{DisableKeepAlives: true}
	var args []string
	if certs != nil {
		e.URL = "https://" + e.Addr
		transport.TLSClientConfig = certs.ClientConfig()
		args = []string{"--cert-file", certs.CertFile, "--key-file", certs.KeyFile, "--trusted-ca-file", certs.CAFile, "--client-cert-auth"}
	}
	client := &http.Client{Transport: transport, Timeout: 5 * time.Second}
	e.Process = Start(t, Command{
		Path: path,
		Args: append(args, "--name", "test", "--data-dir", "data",
			"--listen-client-urls", e.URL, "--advertise-client-urls", e.URL,
			"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "test="+peer,
			"--heartbeat-interval", "20", "--election-timeout", "100"),
		Env: []string{"ETCD_UNSUPPORTED_ARCH=" + runtime.GOARCH}, // etcd 3.4 refuses Arm without it
		Ready: func() error {
			resp, err := client.Get(e.URL + "/health")
			if err != nil {
				return err
			}
			defer resp.Body.Close()
			if resp.StatusCode != http.StatusOK {
				return fmt.Errorf("/health: %s", resp.Status)
			}
			return nil
		},
	})
	return e
}
