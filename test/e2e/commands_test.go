//go:build e2e

package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/faultcsi/faultcsi/internal/cli/sandbox"
	"github.com/faultcsi/faultcsi/pkg/faults"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

// command prepares the faultcsi program, for the scene's namespace.
func (s *scene) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.t.Context(), filepath.Join(local.Bin(), "faultcsi"), slices.Insert(slices.Clone(args), 1, "-n", s.Namespace)...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+local.Kubeconfig())
	return cmd
}

// faultcsi runs a command that must succeed, and returns all that it printed.
func (s *scene) faultcsi(args ...string) string {
	s.t.Helper()
	output, err := s.command(args...).CombinedOutput()
	if err != nil {
		s.t.Fatalf("faultcsi %q: %v\n%s", args, err, output)
	}
	return string(output)
}

// faultcsiFails runs a command that must fail with a message.
func (s *scene) faultcsiFails(message string, args ...string) {
	s.t.Helper()
	output, err := s.command(args...).CombinedOutput()
	if err == nil {
		s.t.Fatalf("faultcsi %q succeeded:\n%s", args, output)
	}
	s.shows(string(output), message)
}

func (s *scene) rulesOf(kind, name string) string {
	s.t.Helper()
	return strings.TrimSpace(s.kubectl("get", kind, name, "-o", `jsonpath={.metadata.annotations.faultcsi\.io/faults}`))
}

const writeMore = "dd if=/dev/zero of=/data/more bs=1M count=8"

func TestInjectAndHealReturnWhenDone(t *testing.T) {
	t.Parallel()
	s := runningScene(t)
	s.annotate("Stuck_Detach # ours")
	s.shows(s.faultcsi("inject", "data", "disk-full"), "pvc/data: disk-full is active")
	s.shows(s.sh("app", writeMore+" || true"), "No space left on device")
	if rules := s.rulesOf("pvc", "data"); rules != "Stuck_Detach # ours\ndisk-full" {
		t.Errorf("the rules are %q, want the new one after the old text", rules)
	}

	s.shows(s.faultcsi("heal", "data", "disk-full"), "pvc/data healed")
	s.sh("app", writeMore)
	s.shows(s.faultcsi("status"), "TARGET…pvc/data…stuck-detach…armed…0…PersistentVolumeClaim")

	s.faultcsi("inject", "data", "read-only")
	s.shows(s.faultcsi("heal", "data"), "replace the pod to finish healing read-only")
	s.shows(s.faultcsi("status", "data"), "read-only…awaiting-remount")
}

func TestInjectTakesBackWhatCannotTakeEffect(t *testing.T) {
	t.Parallel()
	s := runningScene(t, asXFS)
	s.faultcsiFails("read-only cannot take effect on pvc/data: XFS", "inject", "data", "read-only")
	s.faultcsiFails("io-error cannot take effect on pvc/data: …file layer", "inject", "data", "io-error")
	s.faultcsiFails("accepted only on a Node", "inject", "data", "driver-down")
	s.faultcsiFails(`did you mean "disk-full"?`, "inject", "data", "disk-ful")
	if rules := s.rulesOf("pvc", "data"); rules != "" {
		t.Errorf("the rules %q were left", rules)
	}
	s.annotate("driver-down")
	s.waitRefused("data")
}

func TestInjectBeforeTheVolumeThenWaitAndTrace(t *testing.T) {
	t.Parallel()
	const message = `disk "a"; on fire # $HOME`
	s := newScene(t)
	s.claim("data")
	s.shows(s.faultcsi("inject", "data", "error", "rpc=NodePublish", "message="+message, "times=3"), "pending: the claim has no volume yet")
	s.eventually("wait to give up with the count", func() error {
		// On a busy machine, the time can be up before the API server has answered.
		output, err := s.command("wait", "data", "error", "--timeout=1s").CombinedOutput()
		if err == nil || !strings.Contains(string(output), "has fired 0 of 1 times") {
			return fmt.Errorf("it printed %q", output)
		}
		return nil
	})
	s.faultcsiFails("has no rule hang", "wait", "data", "hang")
	s.pod("app", "data")
	s.shows(s.faultcsi("wait", "data", "error", "--fired=3"), "fired 3")
	s.waitRunning("app")
	s.faultcsiFails("has fired 3 of 4 times…done", "wait", "data", "error", "--fired=4")
	s.faultcsiFails("a new id=", "inject", "data", "error", "rpc=NodePublish", "message="+message, "times=3")

	timeline := s.faultcsi("trace", "data")
	t.Log("\n" + timeline)
	s.shows(timeline, "CreateVolume…ControllerPublishVolume…NodeStageVolume…NodePublishVolume…[error rpc=…"+message+"…retry…NodePublishVolume")
	s.shows(timeline, "pod/app…Warning FailedMount")
	var moments []faulttest.Moment
	s.must(json.Unmarshal([]byte(s.faultcsi("trace", "data", "-o", "json")), &moments))
	// Kubelet's backoff is a floor, which no slow machine can go under.
	backoff := 500 * time.Millisecond
	for _, moment := range moments {
		if moment.Disorder != "" {
			t.Errorf("%s: %s", moment.Call.RPC, moment.Disorder)
		}
		if moment.Retry && moment.Call.RPC == "NodePublishVolume" {
			if moment.Gap < backoff {
				t.Errorf("a retry has the gap %s, under kubelet's backoff of %s", moment.Gap, backoff)
			}
			backoff *= 2
		}
	}
	if backoff != 4*time.Second {
		t.Error("the trace does not have three retries")
	}
}

func TestTraceFlagsACallOutOfOrder(t *testing.T) {
	t.Parallel()
	s := runningScene(t)
	_, err := s.directLine("app", "data").unstage(s.ctx())
	t.Logf("the driver answered: %v", err)
	s.shows(s.faultcsi("trace", "pv/"+s.volume("data").Name), "NodeUnstageVolume…OUT OF ORDER (unstage while published")
}

func TestInjectsAtTheSameMomentAllTakeEffect(t *testing.T) {
	t.Parallel()
	const count = 6
	s := runningScene(t)
	var injecting sync.WaitGroup
	for i := range count {
		injecting.Go(func() {
			if output, err := s.command("inject", "data", fmt.Sprintf("stuck-detach id=%d", i)).CombinedOutput(); err != nil {
				t.Errorf("inject %d: %v\n%s", i, err, output)
			}
		})
	}
	injecting.Wait()
	var reports []faulttest.Report
	s.must(yaml.Unmarshal([]byte(s.faultcsi("status", "data", "-o", "yaml")), &reports))
	armed := slices.DeleteFunc(reports[0].Rules, func(r faults.RuleStatus) bool { return r.State != faults.Armed })
	if len(armed) != count {
		t.Errorf("%d rules are armed, want %d: %+v", len(armed), count, reports)
	}
}

// It is not parallel, because --all heals the nodes.
func TestHealAllFreesAStuckNamespace(t *testing.T) {
	s := newScene(t)
	s.faultcsi("inject", "namespace/"+s.Namespace, "stuck-unpublish", "pvc=inherits")
	s.claim("inherits")
	s.claim("released", withRules("volume-in-use"))
	s.claim("parameters", s.class("parameters: {faultcsi.io/faults: stuck-detach}"))
	s.kubectl("label", "pvc", "inherits", "tier=db")
	for _, name := range []string{"inherits", "released", "parameters"} {
		s.pod(name, name, func(p *corev1.Pod) { p.Spec.TerminationGracePeriodSeconds = new(int64(1)) })
	}
	for _, name := range []string{"inherits", "released", "parameters"} {
		s.waitRunning(name)
	}
	released, node := s.volume("released"), "node/"+s.nodeOf("inherits")
	s.shows(s.faultcsi("inject", node, "attach-limit", "max=1000"), node+": attach-limit max=1000 is armed")
	t.Cleanup(func() { _, _ = s.Faults.HealAll(s.ctx(), faulttest.Scope{Namespace: s.Namespace, Nodes: true}) })
	s.faultcsi("inject", "pv/"+s.volume("parameters").Name, "leaked-mount")

	s.kubectl("delete", "pods,pvc", "--all", "--wait=false")
	s.faultcsi("wait", "inherits", "stuck-unpublish")
	s.waitWarning("VolumeInUse")
	s.faultcsi("wait", "released", "volume-in-use")
	s.shows(s.faultcsi("status", "-A"), "NAMESPACE…pvc/inherits…stuck-unpublish…Namespace…pv/"+released.Name+"…volume-in-use…"+node)
	if status := s.faultcsi("status", "-l", "tier=db"); strings.Count(status, "\n") != 2 {
		t.Errorf("want only the labelled claim in:\n%s", status)
	}

	s.shows(s.faultcsi("heal", "--all"), "namespace/"+s.Namespace+" healed…"+node+" healed")
	s.must(s.WaitVolumesDeleted(s.ctx()))
	s.shows(s.faultcsi("status"), "no rules are set")
}

func TestStatusWatchFollowsChanges(t *testing.T) {
	t.Parallel()
	s := runningScene(t)
	watch := s.command("status", "data", "--watch")
	output, err := watch.StdoutPipe()
	s.must(err)
	s.must(watch.Start())
	defer time.AfterFunc(patience, func() { _ = watch.Process.Kill() }).Stop()
	lines := bufio.NewScanner(output)
	await := func(text string) {
		for lines.Scan() {
			if strings.Contains(lines.Text(), text) {
				return
			}
		}
		t.Fatalf("the watch ended before %q", text)
	}
	await("no rules are set")
	s.annotate("disk-full")
	await("active")
	s.must(watch.Process.Signal(os.Interrupt))
	s.must(watch.Wait())
}

func TestErrorsSayWhatToDoNext(t *testing.T) {
	t.Parallel()
	s := runningScene(t)
	s.claim("other", withClass("standard"))
	for _, args := range [][]string{{"inject", "disk-full"}, {"heal"}, {"wait", "disk-full"}, {"trace"}} {
		on := func(claim string, more ...string) []string {
			return slices.Concat(args[:1], []string{claim}, args[1:], more)
		}
		s.faultcsiFails("pvc/dta is not found in namespace…kubectl get pvc", on("dta")...)
		s.faultcsiFails(`StorageClass "standard"…storageClassName: faultcsi`, on("other")...)
		s.faultcsiFails("forbidden…Ask the cluster's administrator", on("data", "--as=nobody")...)
	}
}

func TestThePermissionToPatchClaimsIsEnough(t *testing.T) {
	t.Parallel()
	s := runningScene(t)
	named := metav1.ObjectMeta{Name: "tester"}
	s.create(&rbacv1.Role{ObjectMeta: named, Rules: []rbacv1.PolicyRule{{
		APIGroups: []string{""}, Resources: []string{"persistentvolumeclaims"}, Verbs: []string{"get", "list", "patch"},
	}}})
	s.create(&rbacv1.RoleBinding{
		ObjectMeta: named, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "tester"},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "tester"}},
	})
	s.eventually("the role to take effect", func() error { return s.command("status", "--as=tester").Run() })
	s.shows(s.faultcsi("inject", "data", "disk-full", "--as=tester"), "is active")
	s.faultcsi("wait", "data", "disk-full", "--as=tester")
	s.shows(s.faultcsi("heal", "--all", "--as=tester"), "pvc/data healed")
	s.sh("app", writeMore)
}

func TestThePluginAndItsCompletion(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.claim("data")
	s.claim("dated", withClass("standard"))
	output, err := local.Kubectl(s.ctx(), "faultcsi", "inject", "-n", s.Namespace, "data", "empty-error")
	s.must(err)
	s.shows(output, "pvc/data: empty-error is pending")

	for typed, want := range map[string]string{"da": "data\n:", "node/node": "node/node1\n"} {
		// Completion gives up on a slow API server, so as not to hang the shell.
		s.eventually(typed+" to be completed", func() error {
			completion := s.command("__complete")
			completion.Args = []string{"faultcsi", "__complete", "inject", "-n", s.Namespace, typed}
			words, err := completion.Output()
			if err == nil && !strings.Contains(string(words), want) {
				err = fmt.Errorf("got %q, want %q", words, want)
			}
			return err
		})
	}
}

func TestBareClusterSaysHowToInstall(t *testing.T) {
	s := &scene{t: t, Sandbox: &sandbox.Sandbox{Cluster: api, Namespace: metav1.NamespaceDefault}}
	for _, args := range [][]string{
		{"inject", "data", "disk-full"}, {"heal", "--all"}, {"wait", "data", "disk-full"}, {"status"}, {"trace", "data"}, {"reproduce"},
	} {
		s.faultcsiFails(`not installed…run "faultcsi install"`, args...)
	}
}
