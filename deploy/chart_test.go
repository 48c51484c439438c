package deploy

import (
	"crypto/rand"
	"encoding/json"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/test/testenv"
)

var operator = flag.String("operator", "", "the source of the Prometheus operator; make compat-chart passes it")

type settings = testenv.Settings

const token = "a-token-from-a-secret"

func needChartTools(t *testing.T) {
	if *operator == "" {
		t.Skip("it needs helm and kube-apiserver: run make compat-chart")
	}
}

func writeJSON(t *testing.T, value any) string {
	path := filepath.Join(t.TempDir(), "file.json")
	text, err := json.Marshal(value)
	if err == nil {
		err = os.WriteFile(path, text, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// A cluster is an API server with no controllers and no kubelet. Its namespace shop admits only restricted pods.
type cluster struct {
	t   *testing.T
	env []string
}

func startCluster(t *testing.T) cluster {
	certs, etcd, addr, password := testenv.NewCerts(t), testenv.StartEtcd(t, nil), testenv.Addr(t), rand.Text()
	users := filepath.Join(t.TempDir(), "users.csv")
	if err := os.WriteFile(users, []byte(password+",test,1,system:masters\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	named := func(field string, value settings) []settings { return []settings{{"name": "test", field: value}} }
	c := cluster{t, []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + writeJSON(t, settings{
		"current-context": "test",
		"clusters":        named("cluster", settings{"server": "https://" + addr, "certificate-authority": certs.CAFile}),
		"users":           named("user", settings{"token": password}),
		"contexts":        named("context", settings{"cluster": "test", "user": "test", "namespace": "shop"}),
	})}}
	host, port, _ := net.SplitHostPort(addr)
	testenv.Start(t, testenv.Command{
		Path: testenv.Binary(t, "kube-apiserver"), ReadyWithin: 4 * testenv.Patience,
		Args: []string{
			"--etcd-servers=" + etcd.URL, "--bind-address=" + host, "--advertise-address=" + host, "--secure-port=" + port,
			"--endpoint-reconciler-type=none", "--tls-cert-file=" + certs.CertFile, "--tls-private-key-file=" + certs.KeyFile,
			"--token-auth-file=" + users, "--service-cluster-ip-range=10.96.0.0/24", "--service-account-issuer=test",
			"--service-account-key-file=" + certs.CertFile, "--service-account-signing-key-file=" + certs.KeyFile,
			"--disable-admission-plugins=ServiceAccount",
		},
		Ready: func() error { return c.try("kubectl", "get", "--raw", "/readyz") },
	})
	c.kubectl("create", "namespace", "shop")
	c.kubectl("label", "namespace", "shop", "pod-security.kubernetes.io/enforce=restricted")
	schema := filepath.Join(*operator, "example/prometheus-operator-crd/monitoring.coreos.com_servicemonitors.yaml")
	c.kubectl("create", "-f", schema)
	testenv.Eventually(t, "the schema", func() error { return c.try("kubectl", "get", "servicemonitors") })
	return c
}

func (c cluster) try(program string, args ...string) error {
	cmd := exec.Command(testenv.Binary(c.t, program), args...)
	cmd.Env = append(cmd.Environ(), c.env...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

func (c cluster) kubectl(args ...string) string {
	c.t.Helper()
	return run(c.t, ".", c.env, "kubectl", args...)
}

func (c cluster) get(object, path string) string {
	c.t.Helper()
	return c.kubectl("get", object, "-o", "jsonpath={"+path+"}")
}

// install lints and submits the chart, and checks that its pods would be admitted.
func (c cluster) install(release string, values settings) {
	file := writeJSON(c.t, values)
	run(c.t, ".", c.env, "helm", "lint", "--strict", "chart", "-f", file)
	run(c.t, ".", c.env, "helm", "install", release, "chart", "-f", file)
	run(c.t, ".", c.env, "helm", "upgrade", release, "chart", "-f", file)

	var spec settings
	if err := json.Unmarshal([]byte(c.get("statefulset/"+release, ".spec.template.spec")), &spec); err != nil {
		c.t.Fatal(err)
	}
	// As the StatefulSet's controller would.
	claim := settings{"name": "data", "persistentVolumeClaim": settings{"claimName": "data"}}
	spec["volumes"] = append(spec["volumes"].([]any), claim)
	pod := settings{"apiVersion": "v1", "kind": "Pod", "metadata": settings{"name": "pod"}, "spec": spec}
	c.kubectl("create", "--dry-run=server", "-f", writeJSON(c.t, pod))
	delete(spec, "securityContext")
	err := c.try("kubectl", "create", "--dry-run=server", "-f", writeJSON(c.t, pod))
	if !strings.Contains(fmt.Sprint(err), "violates PodSecurity") {
		c.t.Errorf("the namespace must refuse a pod that is not restricted: %v", err)
	}
}

// startPod runs a node as the kubelet would, from what the API server holds, but on loopback.
func (c cluster) startPod(binary, release, name string) (pod *testenv.Process, addr string, api *heatsink.Client) {
	t, set := c.t, "statefulset/"+release
	file, addr, http := filepath.Join(t.TempDir(), "heatsink.yaml"), testenv.Addr(t), testenv.Addr(t)
	if err := os.WriteFile(file, []byte(c.get("configmap/"+release, `.data.heatsink\.yaml`)), 0o600); err != nil {
		t.Fatal(err)
	}
	const container = ".spec.template.spec.containers[0]"
	env := []string{"POD_NAME=" + name}
	for variable := range strings.FieldsSeq(c.get(set, container+".env[?(@.valueFrom.secretKeyRef)].name")) {
		from := container + `.env[?(@.name=="` + variable + `")].valueFrom.secretKeyRef`
		decode := "go-template={{base64decode .data." + c.get(set, from+".key") + "}}"
		env = append(env, variable+"="+c.kubectl("get", "secret", c.get(set, from+".name"), "-o", decode))
	}
	args := strings.Fields(strings.Replace(c.get(set, container+".args[*]"), "/etc/heatsink/heatsink.yaml", file, 1))
	pod = testenv.Start(t, testenv.Command{
		Path: binary, Env: env, Args: append(args, "--listen", addr, "--http", http, "--data", t.TempDir()),
		Ready: testenv.Listening(http),
	})
	for _, probe := range []string{"startup", "readiness", "liveness"} {
		path := c.get(set, container+"."+probe+"Probe.httpGet.path")
		testenv.Eventually(t, probe, testenv.Answering("http://"+http+path))
	}
	api, err := heatsink.NewClient(http, heatsink.Options{Token: token})
	if err != nil {
		t.Fatal(err)
	}
	return pod, addr, api
}

func TestTheChartInstallsAndItsNodesServe(t *testing.T) {
	needChartTools(t)
	c, binary := startCluster(t), testenv.BuildHeatsink(t)
	redis := testenv.StartRedis(t)
	redis.Do("ACL", "SETUSER", "shop", "on", ">p@ss word", "~*", "&*", "+@all")
	c.kubectl("create", "secret", "generic", "keys", "--from-literal=token="+token, "--from-literal=redis=p@ss word")
	config := settings{"redis": testenv.Shards("redis://shop:${PASSWORD}@" + redis.Addr), "max_clients": 1_000_000}
	values := settings{
		"image": "heatsink:test", "config": config, "token": settings{"secret": "keys"}, "drain": settings{"delay": 0},
		"secretEnv": settings{"PASSWORD": settings{"secret": "keys", "key": "redis"}}, "secretFiles": []string{"keys"},
	}
	c.install("heatsink", values)
	pod, addr, _ := c.startPod(binary, "heatsink", "heatsink-0")
	conn := testenv.DialRedis(t, addr)
	if _, err := conn.Do("SET", "a", "1"); err != nil || redis.Do("GET", "a").Text != "1" {
		t.Errorf("a write did not reach Redis: %v", err)
	}
	if status := pod.Stop(syscall.SIGTERM); status != 0 {
		t.Errorf("the node stopped with status %d", status)
	}

	config["etcd"], values["replicas"] = []string{testenv.StartEtcd(t, nil).URL}, 3
	values["serviceMonitor"] = settings{"enabled": true}
	c.install("heatsink-fleet", values)
	_, _, first := c.startPod(binary, "heatsink-fleet", "heatsink-fleet-0")
	_, _, second := c.startPod(binary, "heatsink-fleet", "heatsink-fleet-1")
	made, err := first.Intervene(t.Context(), heatsink.InterventionRequest{Kind: "bypass"})
	if err == nil {
		_, err = second.Undo(t.Context(), made.ID)
	}
	if err != nil {
		t.Errorf("the nodes are no fleet: %v", err)
	}
	const want = "poddisruptionbudget.policy/heatsink-fleet\nservicemonitor.monitoring.coreos.com/heatsink-fleet"
	if got := c.kubectl("get", "poddisruptionbudgets,servicemonitors", "-o", "name"); got != want {
		t.Errorf("got %s", got)
	}

	config["tls"] = settings{"http": settings{"cert": "/secrets/keys/cert", "key": "/secrets/keys/key", "client_ca": "/ca"}}
	config["jobs"] = settings{"listen": "0.0.0.0:6381"}
	c.install("heatsink-tls", values)
	if got := c.get("service/heatsink-tls", ".spec.ports[*].port"); got != "8087 6381 6380" {
		t.Errorf("the ports are %s", got)
	}
}

func TestTheChartRefusesWhatWouldNotWork(t *testing.T) {
	needChartTools(t)
	for set, want := range map[string]string{
		"replicas=3":                        "config.etcd",
		"image=":                            "set image",
		"token.secret=":                     "needs a token",
		"config.token=0123456789abcdef":     "ConfigMap",
		"config.http=127.0.0.1:80":          "leave out config.http",
		"config.jobs.listen=127.0.0.1:6381": "every interface",
	} {
		err := cluster{t: t}.try("helm", "template", "chart", "--set", "image=heatsink:test,token.secret=keys", "--set", set)
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: want %q in %v", set, want, err)
		}
	}
}
