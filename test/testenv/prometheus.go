package testenv

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Prometheus is a running Prometheus or Alertmanager.
type Prometheus struct {
	*Process
	URL string
}

// StartPrometheus starts a Prometheus that scrapes /metrics of the target, a host and port, five times
// a second, as the job heatsink. The first scrape takes about five seconds. It evaluates any rule files each second.
func StartPrometheus(t T, target string, ruleFiles ...string) *Prometheus {
	t.Helper()
	config := fmt.Sprintf(`global: {evaluation_interval: 1s}
scrape_configs:
  - job_name: heatsink
    scrape_interval: 200ms
    static_configs: [{targets: [%q]}]
rule_files: [%s]
`, target, strings.Join(ruleFiles, ", "))
	return startMonitor(t, "prometheus", config, "--storage.tsdb.path=data")
}

// StartAlertmanager starts an Alertmanager that notifies no one.
func StartAlertmanager(t T) *Prometheus {
	t.Helper()
	const config = "{route: {receiver: nobody}, receivers: [{name: nobody}]}"
	return startMonitor(t, "prometheus-alertmanager", config, "--storage.path=data", "--cluster.listen-address=")
}

func startMonitor(t T, program, config string, args ...string) *Prometheus {
	t.Helper()
	path, addr, dir := Binary(t, program), Addr(t), t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "config.yml"), []byte(config), 0o600))
	p := &Prometheus{URL: "http://" + addr}
	p.Process = Start(t, Command{
		Path: path, Dir: dir, Args: append(args, "--config.file=config.yml", "--web.listen-address="+addr),
		Ready: Answering(p.URL + "/-/ready"),
	})
	return p
}

// Get returns the body at a path, which must be there.
func (p *Prometheus) Get(path string) string {
	p.t.Helper()
	body, err := httpGet(nil, p.URL+path)
	must(p.t, err)
	return body
}
