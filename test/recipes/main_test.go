//go:build e2e

// Package recipes runs the recipes of docs/ci.md, on the cluster that KUBECONFIG names.
package recipes

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/tools/clientcmd"
)

const checkout = "../.."

// testingT is what both a test and a Ginkgo spec can do.
type testingT interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
	TempDir() string
}

// deployDB starts the recipes' StatefulSet in a new namespace, and returns a
// kubeconfig in which that is the current one.
func deployDB(t testingT) (namespace, kubeconfig string) {
	t.Helper()
	namespace, kubeconfig = "recipe-"+rand.String(5), filepath.Join(t.TempDir(), "kubeconfig")
	config, err := clientcmd.LoadFromFile(os.Getenv("KUBECONFIG"))
	if err == nil {
		config.Contexts[config.CurrentContext].Namespace = namespace
		err = clientcmd.WriteToFile(*config, kubeconfig)
	}
	if err != nil {
		t.Fatalf("copying $KUBECONFIG: %v", err)
	}
	sh(t, kubeconfig, "kubectl create namespace "+namespace)
	t.Cleanup(func() { sh(t, kubeconfig, "kubectl delete --timeout=3m namespace "+namespace) })
	sh(t, kubeconfig, "kubectl apply -f "+checkout+"/examples/statefulset/db.yaml; kubectl rollout status statefulset/db --timeout=3m")
	return namespace, kubeconfig
}

func sh(t testingT, kubeconfig, script string) {
	t.Helper()
	command := exec.Command("sh", "-euc", script)
	command.Env = append(os.Environ(), "KUBECONFIG="+kubeconfig)
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%s\nended with %v:\n%s", script, err, output)
	}
}

func codeBlocks(t *testing.T, language string) []string {
	t.Helper()
	page, err := os.ReadFile(checkout + "/docs/ci.md")
	if err != nil {
		t.Fatal(err)
	}
	var blocks []string
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		blocks = append(blocks, match[1])
	}
	if len(blocks) == 0 {
		t.Fatalf("the page has no %s", language)
	}
	return blocks
}

func TestTheShellRecipes(t *testing.T) {
	t.Parallel()
	for i, recipe := range codeBlocks(t, "sh") {
		t.Run(strconv.Itoa(i), func(t *testing.T) {
			t.Parallel()
			_, kubeconfig := deployDB(t)
			sh(t, kubeconfig, recipe)
		})
	}
}

func TestThePagesExcerptsAreInTheirFiles(t *testing.T) {
	words := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	var files strings.Builder
	for _, name := range []string{"ginkgo_test.go", checkout + "/examples/ci/github-actions.yml", checkout + "/examples/ci/chainsaw-test.yaml"} {
		content, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		files.WriteString(words(string(content)))
	}
	for _, excerpt := range append(codeBlocks(t, "go"), codeBlocks(t, "yaml")...) {
		if !strings.Contains(files.String(), words(excerpt)) {
			t.Errorf("no file has:\n%s", excerpt)
		}
	}
}
