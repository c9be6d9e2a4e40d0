package image

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/faultcsi/faultcsi"
)

// standIn plays docker, podman, minikube and go. It logs its arguments, keeps the last build context,
// and keeps each node's images in a file. An archive holds the name of its image.
const standIn = `#!/bin/sh
PATH=/usr/bin:/bin
echo "${0##*/} $*" >>"$MACHINE/log"
for last; do :; done
case "${0##*/} $*" in
$FAILING) echo "it broke" >&2; exit 1 ;;
"go build"*) echo "$GOOS/$GOARCH $CGO_ENABLED $(head -1 go.mod)" >"$(echo "$*" | sed 's/.* -o \([^ ]*\) .*/\1/')" ;;
*" build "*) rm -rf "$MACHINE/context"; cp -pr "$last" "$MACHINE/context"; printf 'Sending 1MB\rSending 2MB\r\r\nStep 1/4' ;;
*" save "*) echo "$last" >"$3" ;;
*" images list "*) cat "$MACHINE/$2" ;;
*" images import "*) cat >>"$MACHINE/$3" ;;
esac
`

// machine has nothing on its PATH but stand-ins.
type machine struct {
	t        *testing.T
	dir      string
	progress bytes.Buffer
	// program is the test itself, unless a test replaces it.
	program string
}

func newMachine(t *testing.T, programs ...string) *machine {
	m := &machine{t: t, dir: t.TempDir()}
	var err error
	m.program, err = os.Executable()
	m.must(err)
	for _, program := range programs {
		m.must(os.WriteFile(filepath.Join(m.dir, program), []byte(standIn), 0o700))
	}
	t.Setenv("PATH", m.dir)
	t.Setenv("MACHINE", m.dir)
	t.Setenv("FAILING", "nothing")
	return m
}

func (m *machine) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *machine) read(name string) string {
	content, _ := os.ReadFile(filepath.Join(m.dir, name))
	return string(content)
}

func (m *machine) shows(name, want string) {
	m.t.Helper()
	if got := m.read(name); !strings.Contains(got, want) {
		m.t.Errorf("want %q in %s:\n%.2000s", want, name, got)
	}
}

func (m *machine) supply(nodes ...corev1.Node) (string, error) {
	return Supplier{Provider: Detect(nodes), Program: m.program, Progress: &m.progress}.Supply(m.t.Context(), nodes)
}

func node(name, providerID string) corev1.Node {
	var n corev1.Node
	n.Name, n.Spec.ProviderID, n.Status.NodeInfo.Architecture = name, providerID+name, runtime.GOARCH
	n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	return n
}

// foreignNode cannot run the test's own program.
func foreignNode() corev1.Node {
	n := node("a", "kind://docker/kind/")
	n.Status.NodeInfo.Architecture = "s390x"
	return n
}

func TestNodesThatLackTheImageGetIt(t *testing.T) {
	for engine, ids := range map[string]string{"docker": "kind://docker/kind/", "podman": "kind://podman/kind/"} {
		m := newMachine(t, "docker", "podman")
		a, b := node("a", ids), node("b", ids)
		name, err := m.supply(a)
		m.must(err)
		m.shows("a", name)
		m.shows("log", engine+" build --platform linux/"+runtime.GOARCH+" --tag "+name)
		m.shows("context/Dockerfile", "COPY faultcsi /usr/bin/faultcsi")
		program, err := os.ReadFile(m.program)
		m.must(err)
		if m.read("context/faultcsi") != string(program) || strings.Contains(m.read("context/Dockerfile"), "golang") {
			t.Error("the image is not built around the running program")
		}
		if !strings.Contains(m.progress.String(), "\nSending 2MB\nStep 1/4\n") {
			t.Errorf("the build's output is not shown:\n%s", &m.progress)
		}

		for range 2 {
			_, err = m.supply(a, b)
			m.must(err)
		}
		if builds := strings.Count(m.read("log"), " build "); m.read("a") != name+"\n" || m.read("b") != name+"\n" || builds != 2 {
			t.Errorf("want one load for each node, and no build once all have the image:\n%s", m.read("log"))
		}
	}
}

func TestK3dIsReachedByTheEngineThatHasItsNodes(t *testing.T) {
	m := newMachine(t, "docker", "podman")
	t.Setenv("FAILING", "docker container inspect*")
	name, err := m.supply(node("k3d-ci-server-0", "k3s://"))
	m.must(err)
	m.shows("log", "podman exec --interactive k3d-ci-server-0 ctr --namespace=k8s.io images import")
	m.shows("k3d-ci-server-0", name)
}

func TestMinikubeLoadsTheImageItselfAndKeepsVolumesOnItsDisk(t *testing.T) {
	m := newMachine(t, "podman", "minikube")
	n := node("ci", "")
	n.Labels, n.Status.NodeInfo.OSImage = map[string]string{"minikube.k8s.io/name": "ci"}, "Buildroot 2025.02"
	_, err := m.supply(n)
	m.must(err)
	m.shows("log", "minikube --profile=ci image load /")
	if dir := Detect([]corev1.Node{n}).DataDir(); dir != "/data/faultcsi" {
		t.Errorf("the data directory is %q", dir)
	}
}

func TestOtherClustersHaveNoProvider(t *testing.T) {
	if provider := Detect([]corev1.Node{node("i-0abc", "aws:///eu-west-1a/"), node("server", "k3s://"), node("node1", "")}); provider != nil {
		t.Errorf("detected %s", provider.Name())
	}
}

func TestANodeCannotNameAProgramToRun(t *testing.T) {
	m := newMachine(t, "other")
	if _, err := m.supply(node("a", "kind://other/kind/")); !strings.Contains(fmt.Sprint(err), "needs docker or podman") || m.read("log") != "" {
		t.Errorf("got %v, and ran %q", err, m.read("log"))
	}
}

func TestAnotherBuildGetsAnotherName(t *testing.T) {
	m := newMachine(t, "docker")
	first, err := m.supply(foreignNode())
	m.must(err)
	m.program = filepath.Join(m.dir, "docker")
	second, err := m.supply(foreignNode())
	m.must(err)
	if first == second || !strings.HasPrefix(first, Default()) {
		t.Errorf("the names are %s and %s", first, second)
	}
}

func TestTheDriverIsCompiledForOtherNodes(t *testing.T) {
	m := newMachine(t, "docker", "go")
	_, err := m.supply(foreignNode())
	m.must(err)
	m.shows("context/faultcsi", "linux/s390x 0 module github.com/faultcsi/faultcsi")

	m = newMachine(t, "docker")
	_, err = m.supply(foreignNode())
	m.must(err)
	m.shows("log", "--build-arg TARGETARCH=s390x")
	m.shows("context/Dockerfile", "go build")
	m.shows("context/cmd/faultcsi/main.go", "package main")
}

func TestAnArchiveCarriesTheDriver(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{"go.mod": "module example.com/tiny\n", "main.go": "package main\nfunc main() {}\n"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for name, system := range map[string]string{"faultcsi": "darwin", "faultcsi-linux-" + runtime.GOARCH: "linux"} {
		build := exec.CommandContext(t.Context(), "go", "build", "-o", name)
		build.Dir, build.Env = dir, append(os.Environ(), "GOOS="+system, "CGO_ENABLED=0", "GOWORK=off")
		if output, err := build.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
	}
	m := newMachine(t, "docker")
	m.program = filepath.Join(dir, "faultcsi")
	_, err := m.supply(node("a", "kind://docker/kind/"))
	m.must(err)
	if !strings.HasPrefix(m.read("context/faultcsi"), "\x7fELF") {
		t.Errorf("the image does not have the archive's Linux program:\n%s", &m.progress)
	}
}

func TestFailures(t *testing.T) {
	m := newMachine(t, "docker")
	up, down := node("up", "kind://docker/kind/"), node("down", "kind://docker/kind/")
	down.Status.Conditions = nil
	t.Setenv("FAILING", "docker exec* down *")
	_, err := m.supply(up, down)
	m.must(err)

	other := node("other", "kind://docker/kind/")
	t.Setenv("FAILING", "* import *")
	if _, err := m.supply(other); !strings.Contains(fmt.Sprint(err), "it broke") {
		t.Errorf("got %v, want the engine's own words", err)
	}
	// An image that was loaded by hand may be too old for the manifests, so only the user can choose it.
	m.must(os.WriteFile(filepath.Join(m.dir, "other"), []byte(Default()), 0o600))
	if name, err := m.supply(other); !strings.Contains(fmt.Sprint(err), "--image "+Default()) {
		t.Errorf("got %s, %v", name, err)
	}
}

func TestTheEmbeddedSourceIsWhole(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, faultcsi.Source); err != nil {
		t.Fatal(err)
	}
	// Listing resolves every import and embedded file, as a build would, and compiles nothing.
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "./cmd/faultcsi")
	list.Dir, list.Env = dir, append(os.Environ(), "GOOS=linux", "GOWORK=off")
	if output, err := list.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output[max(0, len(output)-2000):])
	}
}

// The legacy builder defines no variable of its own, and refuses an empty platform or image.
func TestTheDockerfileSuitsTheLegacyBuilder(t *testing.T) {
	dockerfile, err := faultcsi.Source.ReadFile("Dockerfile")
	if err != nil {
		t.Fatal(err)
	}
	for _, use := range regexp.MustCompile(`(?m)^FROM .*?\$\{?(\w+)(:-)?`).FindAllSubmatch(dockerfile, -1) {
		if len(use[2]) == 0 && !bytes.Contains(dockerfile, fmt.Appendf(nil, "\nARG %s=", use[1])) {
			t.Errorf("%s has no default", use[1])
		}
	}
}
