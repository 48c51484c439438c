package testenv

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
)

// Prometheus is a running Prometheus.
type Prometheus struct {
	*Process
	URL string
}

// StartPrometheus starts a Prometheus that scrapes /metrics of the target, a
// host and port, five times a second. The first scrape takes about five seconds.
func StartPrometheus(t T, target string) *Prometheus {
	t.Helper()
	path, addr, dir := Binary(t, "prometheus"), Addr(t), t.TempDir()
	config := fmt.Sprintf(`scrape_configs:
  - job_name: test
    scrape_interval: 200ms
    static_configs: [{targets: [%q]}]
`, target)
	must(t, os.WriteFile(filepath.Join(dir, "prometheus.yml"), []byte(config), 0o600))
	p := &Prometheus{URL: "http://" + addr}
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: Patience}
	p.Process = Start(t, Command{
		Path: path, Dir: dir,
		Args: []string{"--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=" + addr},
		Ready: func() error {
			resp, err := client.Get(p.URL + "/-/ready")
			if err != nil {
				return err
			}
			defer resp.Body.Close()
			if resp.StatusCode != http.StatusOK {
				return fmt.Errorf("/-/ready: %s", resp.Status)
			}
			return nil
		},
	})
	return p
}
