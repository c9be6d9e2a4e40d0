//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/faultcsi/faultcsi/internal/pods"
)

// controlled starts one pod with the claim "data", under a controller that is named app.
func (s *scene) controlled(kind string) {
	s.t.Helper()
	s.apply(fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: app}, spec: {selector: {matchLabels: {app: app}}, template: {
		metadata: {labels: {app: app}},
		spec: {terminationGracePeriodSeconds: 1, volumes: [{name: data, persistentVolumeClaim: {claimName: data}}],
			containers: [{name: app, image: "busybox:stable", command: [sleep, infinity], volumeMounts: [{name: data, mountPath: /data}]}]}}}}`, kind))
}

// onlyUser waits until one pod uses the claim "data", and that one is ready.
func (s *scene) onlyUser() corev1.Pod {
	s.t.Helper()
	var users []corev1.Pod
	s.eventually("one ready pod", func() (err error) {
		if users, err = pods.Using(s.ctx(), s.Kube, s.Namespace, "data"); err == nil && (len(users) != 1 || !pods.Ready(users[0])) {
			err = errors.New("there is none, or more than one")
		}
		return err
	})
	return users[0]
}

func TestInjectRestartsEachKindOfPod(t *testing.T) {
	t.Parallel()
	for target, start := range map[string]func(*scene){
		"sts/app":    func(s *scene) { s.controlled("StatefulSet") },
		"deploy/app": func(s *scene) { s.controlled("Deployment") },
		"pod/app":    func(s *scene) { s.pod("app", "data") },
	} {
		t.Run(target, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			s.claim("data")
			start(s)
			first := s.onlyUser()
			s.sh(first.Name, "echo kept > /data/file")

			// A fault that needs no new pod gets none.
			s.faultcsi("inject", target, "disk-full", "--restart")
			s.faultcsi("heal", target, "--require-fired")

			// The new pod is ready before a file fault is set, and only the real rule stays.
			s.shows(s.faultcsi("inject", target, "io-error", "op=open", "path=file", "--restart"), "restarted pod/"+first.Name)
			if rules := s.rulesOf("pvc", "data"); strings.Contains(rules, "after=") {
				t.Errorf("the claim keeps %q", rules)
			}
			second := s.onlyUser()
			s.shows(s.sh(second.Name, "cat /data/file || true"), "Input/output error")
			s.faultcsi("heal", target, "--require-fired")

			// An attach comes only after a detach, which a controller's new pod would prevent.
			s.faultcsi("inject", target, "error", "rpc=ControllerPublishVolume", "times=1", "--restart")
			s.faultcsi("wait", target, "error")
			s.faultcsi("heal", target)
			third := s.onlyUser()
			if third.UID == second.UID || slices.Contains(third.Finalizers, pods.Finalizer) {
				t.Errorf("the last pod is the old one, or has our finalizer: %+v", third.ObjectMeta)
			}
			s.shows(s.sh(third.Name, "cat /data/file"), "kept")
			s.shows(s.faultcsi("trace", target, "--since", "10m"), "[error rpc=ControllerPublishVolume")

			if target == "pod/app" {
				s.faultcsiFails("has no controller…taken back", "inject", target, "stuck-unpublish", "--restart")
			} else {
				// The old pod cannot go, and the command does not wait for it to.
				s.shows(s.faultcsi("inject", target, "stuck-unpublish", "--restart"), "restarted pod/"+third.Name)
				s.faultcsi("heal", "data", "--require-fired")
			}
			if last := s.onlyUser(); (last.UID == third.UID) != (target == "pod/app") {
				t.Errorf("the pod went from %s to %s", third.UID, last.UID)
			}
		})
	}
}
