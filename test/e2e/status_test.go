//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// awaitStatus waits until the status on the claim "data" passes a check.
func (s *scene) awaitStatus(what string, check func(faults.Status) bool) (status faults.Status) {
	s.t.Helper()
	s.eventually(what, func() error {
		claim, err := s.Kube.CoreV1().PersistentVolumeClaims(s.Namespace).Get(s.t.Context(), "data", metav1.GetOptions{})
		if err == nil {
			status, err = faults.ParseStatus(claim.Annotations[faults.StatusKey])
		}
		if err == nil && !check(status) {
			err = fmt.Errorf("the status is %.500v", status)
		}
		return err
	})
	return status
}

func TestMissingEndpointsDoesNotFireWhileTheyExist(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.apply("{apiVersion: v1, kind: Endpoints, metadata: {name: glusterfs-cluster}}")
	s.claim("data", withRules("missing-endpoints"))
	s.pod("app", "data")
	s.waitRunning("app")
	const later = "missing-endpoints # The status of this text comes after the publish."
	s.annotate(later)
	status := s.awaitStatus("a fresh status", func(status faults.Status) bool { return status.Text == later })
	if rule := status.Rules[0]; rule.State != faults.Armed || rule.Fired != 0 {
		t.Fatalf("the pod started, and the rule is %+v", rule)
	}
}

// An object's annotations can hold 256 KiB in all.
func TestRulesThatFillTheAnnotationsAreStillAnswered(t *testing.T) {
	t.Parallel()
	t.Run("in the status", func(t *testing.T) {
		t.Parallel()
		s := newScene(t)
		s.claim("data", s.class(""), withRules(strings.Repeat("empty-error\n", 12000)))
		s.awaitStatus("the limit to be named", func(status faults.Status) bool { return strings.Contains(status.Error, "the limit is 16384") })
		s.waitWarning("Invalid faultcsi.io/faults…the limit is 16384")
		s.annotate(faults.None)
	})
	t.Run("in events, with no room for a status", func(t *testing.T) {
		t.Parallel()
		s := newScene(t)
		s.claim("data", s.class(""), withRules("hnag # "+strings.Repeat("x", 15<<10)), func(c *corev1.PersistentVolumeClaim) {
			c.Annotations["example.com/padding"] = strings.Repeat("x", 230<<10)
		})
		s.waitWarning("Cannot write faultcsi.io/status")
		s.waitWarning(`Invalid faultcsi.io/faults…did you mean "hang"?`)
		s.annotate(faults.None)
	})
}

func TestRulesEndWithTheLastObjectThatCouldShowThem(t *testing.T) {
	t.Parallel()
	s := runningScene(t, withRules("leaked-mount"))
	volume := s.volume("data")
	s.deletePod("app")
	s.waitFired("data", "leaked-mount", 1)
	s.kubectl("delete", "pvc", "data")
	s.shows(s.held(volume), "globalmount")

	s.kubectl("delete", "pv", volume.Name, "--wait=false")
	s.kubectl("patch", "pv", volume.Name, "--type=merge", "--patch", `{"metadata": {"finalizers": null}}`)
	s.eventually("the leaked mount to go", func() error {
		if held := s.held(volume); strings.Contains(held, "globalmount") {
			return fmt.Errorf("the volume still has %s", held)
		}
		return nil
	})
	s.deleteOrphan(volume)
}
