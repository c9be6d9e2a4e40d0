package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/faultcsi/faultcsi/internal/testing/seeded"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// runClient runs a command with a kubeconfig that names no cluster.
func runClient(t *testing.T, stdin string, args ...string) (string, error) {
	t.Helper()
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	if err := os.WriteFile(kubeconfig, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("KUBECONFIG", kubeconfig)
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	var output strings.Builder
	root := newRootCommand()
	root.SetArgs(args)
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&output)
	root.SetErr(&output)
	err := execute(t.Context(), root)
	return output.String(), err
}

func TestCommandsThatNeedNoCluster(t *testing.T) {
	for line, want := range map[string]string{
		"faults":                         "Under a running pod\n",
		"faults Disk_Full":               "No space left on device",
		"faults stuck-unpublish":         "Provoked by:   deleting the pod",
		"faults -o json":                 `"name": "stuck-unpublish"`,
		"faults power-loss -o YAML":      "destructive: true",
		"faults hang --example":          "faultcsi.io/faults: hang rpc=",
		"lint ../../examples/etcd":       "examples/etcd/templates: skipped: a Helm chart",
		"lint ../../examples":            "ok: PersistentVolumeClaim/data: empty-error",
		"lint -":                         "no rules found",
		"completion bash":                "__start_faultcsi",
		"__complete inject data stuck-u": "stuck-unpublish\t",
		"__complete inject data hang r":  "rpc=\t",
		"__complete inject data hang rpc=NodeStageVolume,NodeUnp": "rpc=NodeStageVolume,NodeUnpublishVolume\n",
	} {
		if output, err := runClient(t, "kind: Pod", strings.Fields(line)...); err != nil || !strings.Contains(output, want) {
			t.Errorf("%s: got %q and %v, want %q", line, output, err, want)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for line, want := range map[string]string{
		"status":               "no cluster is configured",
		"reproduce":            "no cluster is configured",
		"inject data":          "usage: faultcsi inject TARGET... RULE...",
		"heal data --all":      "not both",
		"reproduce hang --all": "not both",
		"reproduce hnag":       `did you mean "hang"?`,
		"faults -o wide":       "choose json or yaml",
		"lint " + os.DevNull:   "1 problem(s)",
		"lint ../../examples/etcd/templates/services.yaml": "1 problem(s)",
		"explore --":                     "give a command",
		"explore sts/db -- true":         "not both",
		"explore --check x -- true":      "its own check",
		"explore --calls Stats -- true":  "matches none of the calls",
		"explore --calls Create* sts/db": "for a command",
		"lint missing.yaml -":            "2 problem(s)",
	} {
		if _, err := runClient(t, "faultcsi.io/faults: hnag", strings.Fields(line)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func TestASlowAPIServerIsNamed(t *testing.T) {
	// It says that the driver is installed, and then answers no more.
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.URL.Path, "/csidrivers/") {
			<-r.Context().Done()
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"apiVersion": "storage.k8s.io/v1", "kind": "CSIDriver"}`)
	}))
	defer api.Close()
	kubeconfig := kubeconfigFor(t, api.URL)
	for _, line := range []string{
		"inject data disk-full --timeout=50ms", "heal data --timeout=50ms", "heal --all --timeout=50ms", "wait data disk-full --timeout=50ms",
		"status --request-timeout=50ms", "trace data --request-timeout=50ms",
	} {
		_, err := runClient(t, "", append(strings.Fields(line), "--kubeconfig", kubeconfig)...)
		if err == nil || !strings.Contains(err.Error(), "The API server did not answer in time") {
			t.Errorf("%s: got %v", line, err)
		}
	}
}

func TestAMessageInOneArgumentStaysAsTyped(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		message := rapid.StringOf(rapid.RuneFrom([]rune(`a é"'\#,;=`))).Filter(func(s string) bool { return !isQuoted(s) }).Draw(t, "message")
		rules, err := faults.Parse(ruleText([]string{"error", "message=" + message, "rpc=NodeStage"}))
		if err != nil || len(rules) != 1 {
			t.Fatalf("got %v and %v", rules, err)
		}
		if got, _ := rules[0].Value("message"); got != message {
			t.Fatalf("the message became %q", got)
		}
	})
}

func TestEachOptionOfFreeTextMayHoldSpaces(t *testing.T) {
	const want = `io-error path="my data/*" id="first try"`
	if rules, err := faults.Parse(ruleText([]string{"io-error", "PATH=my data/*", "id=first try"})); err != nil || faults.Format(rules) != want {
		t.Errorf("got %v and %v, want %s", rules, err, want)
	}
}
