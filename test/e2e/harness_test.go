//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/faultcsi/faultcsi/internal/cli/sandbox"
	"github.com/faultcsi/faultcsi/internal/cli/scenario"
	"github.com/faultcsi/faultcsi/internal/poll"
	"github.com/faultcsi/faultcsi/pkg/faults"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
	"github.com/faultcsi/faultcsi/test/cluster"
)

// patience bounds each wait. It outlasts kubelet's deadline and longest backoff.
const patience = 4 * time.Minute

// scene is a test's own namespace. Its methods fail the test when they fail.
type scene struct {
	*sandbox.Sandbox
	t testing.TB
}

// newScene opens a namespace. When the test ends, all in it is healed and
// deleted, and none of its volumes may leave a mount or a loop device.
func newScene(t testing.TB) *scene {
	t.Helper()
	name := strings.Trim(regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(strings.ToLower(t.Name()), "-"), "-")
	s := &scene{t: t}
	box, err := api.Open(s.ctx(), fmt.Sprintf("%.50s", name))
	if s.Sandbox = box; box != nil {
		t.Cleanup(s.close)
	}
	s.must(err)
	return s
}

func (s *scene) close() {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if s.t.Failed() {
		s.t.Logf("warnings in %s:\n%v", s.Namespace, s.Explain(ctx))
	}
	errs := []error{s.Close(ctx)}
	for _, volume := range everCreated.in(func(namespace string) bool { return namespace == s.Namespace }) {
		errs = append(errs, local.AwaitNoLeftovers(ctx, volume))
	}
	if err := errors.Join(errs...); err != nil {
		s.t.Errorf("cleaning up %s: %v", s.Namespace, err)
	}
}

// ctx bounds one step of the test.
func (s *scene) ctx() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	s.t.Cleanup(cancel)
	return ctx
}

func (s *scene) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// eventually repeats check until it returns nil.
func (s *scene) eventually(what string, check func() error) {
	s.t.Helper()
	s.must(poll.Until(s.ctx(), what, check))
}

// shows checks that text contains want, in which "…" stands for anything.
func (s *scene) shows(text, want string) {
	s.t.Helper()
	if !scenario.Shows(text, want) {
		s.t.Fatalf("want %q in:\n%s", want, text)
	}
}

// kubectl runs kubectl in the namespace and returns its standard output.
func (s *scene) kubectl(args ...string) string {
	s.t.Helper()
	output, err := local.Kubectl(s.ctx(), append([]string{"--namespace", s.Namespace}, args...)...)
	s.must(err)
	return output
}

// annotate sets the rules of the claim "data" as kubectl annotate does, waiting for nothing.
func (s *scene) annotate(rules string) {
	s.t.Helper()
	s.kubectl("annotate", "--overwrite", "pvc", "data", faults.RulesKey+"="+rules)
}

// inject adds rules to a claim, and returns when they are in force.
func (s *scene) inject(claim, rules string) {
	s.t.Helper()
	_, err := s.Faults.Inject(s.ctx(), faulttest.Claim(s.Namespace, claim), rules)
	s.must(err)
}

// heal removes a claim's rules, and returns when their damage is undone.
func (s *scene) heal(claim string) {
	s.t.Helper()
	_, err := s.Faults.Heal(s.ctx(), faulttest.Claim(s.Namespace, claim))
	s.must(err)
}

// waitFired waits until a fault on a claim has fired so many times.
func (s *scene) waitFired(claim, fault string, times int) {
	s.t.Helper()
	_, err := s.Faults.Wait(s.ctx(), faulttest.Claim(s.Namespace, claim), fault, times)
	s.must(err)
}

func (s *scene) waitRunning(pod string) *corev1.Pod {
	s.t.Helper()
	running, err := s.WaitRunning(s.ctx(), pod)
	s.must(err)
	return running
}

// waitWarning waits for a Warning event whose message shows text.
func (s *scene) waitWarning(text string) corev1.Event {
	s.t.Helper()
	event, err := s.WaitWarning(s.ctx(), fmt.Sprintf("a warning with %q", text), func(event corev1.Event) bool {
		return scenario.Shows(event.Message, text)
	})
	s.must(err)
	return event
}

// logEntryStart divides a log whose messages may have several lines.
var logEntryStart = regexp.MustCompile(`\n[IWEF]\d{4} `)

// waitKubeletLog waits for an entry of the node's kubelet log that shows text.
func (s *scene) waitKubeletLog(node, text string) {
	s.t.Helper()
	s.eventually(fmt.Sprintf("kubelet to log %q", text), func() error {
		content, err := os.ReadFile(s.node(node).KubeletLog())
		for _, entry := range logEntryStart.Split(string(content), -1) {
			if scenario.Shows(entry, text) {
				return nil
			}
		}
		return errors.Join(err, errors.New("no entry matches"))
	})
}

// sh runs a script in a running pod, and returns its output and errors, trimmed.
func (s *scene) sh(pod, script string) string {
	s.t.Helper()
	output, err := s.Shell(s.ctx(), pod, script)
	s.must(err)
	return output
}

// volume waits for a claim to be bound.
func (s *scene) volume(claim string) cluster.Volume {
	s.t.Helper()
	var volume cluster.Volume
	s.eventually("claim "+claim+" to be bound", func() error {
		pvc, err := s.Kube.CoreV1().PersistentVolumeClaims(s.Namespace).Get(s.t.Context(), claim, metav1.GetOptions{})
		if err != nil || pvc.Spec.VolumeName == "" {
			return errors.Join(err, errors.New("it has no volume"))
		}
		pv, err := s.Kube.CoreV1().PersistentVolumes().Get(s.t.Context(), pvc.Spec.VolumeName, metav1.GetOptions{})
		if err == nil {
			volume = cluster.Volume{Name: pv.Name, Handle: pv.Spec.CSI.VolumeHandle}
		}
		return err
	})
	return volume
}

// held describes the mounts and loop devices that a volume has now, one a line.
func (s *scene) held(volume cluster.Volume) string {
	s.t.Helper()
	found, err := local.Leftovers(volume)
	s.must(err)
	return strings.Join(found, "\n")
}

func (s *scene) node(name string) cluster.Node {
	s.t.Helper()
	node, err := local.Node(name)
	s.must(err)
	return node
}

func (s *scene) onNode(node, script string) string {
	s.t.Helper()
	output, err := s.node(node).Run(s.ctx(), "sh", "-ec", script)
	s.must(err)
	return output
}

// nodeOf returns the node of a pod that has been scheduled.
func (s *scene) nodeOf(pod string) string {
	s.t.Helper()
	scheduled, err := s.Kube.CoreV1().Pods(s.Namespace).Get(s.ctx(), pod, metav1.GetOptions{})
	s.must(err)
	return scheduled.Spec.NodeName
}

// runningScene has the claim "data" in use by the pod "app".
func runningScene(t testing.TB, options ...claimOption) *scene {
	t.Helper()
	s := newScene(t)
	s.claim("data", options...)
	s.pod("app", "data")
	s.waitRunning("app")
	return s
}
