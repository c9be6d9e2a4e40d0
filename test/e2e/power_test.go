//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

func (s *scene) containerStatus(pod, container string) (corev1.ContainerStatus, error) {
	current, err := s.Kube.CoreV1().Pods(s.Namespace).Get(s.t.Context(), pod, metav1.GetOptions{})
	if err != nil {
		return corev1.ContainerStatus{}, err
	}
	for _, status := range current.Status.ContainerStatuses {
		if status.Name == container {
			return status, nil
		}
	}
	return corev1.ContainerStatus{}, errors.New("it has no status")
}

// waitKilled waits until a container runs again after SIGKILL, and returns how often it has
// restarted. A new pod would have no last state.
func (s *scene) waitKilled(pod, container string) (restarts int32) {
	s.t.Helper()
	s.eventually(fmt.Sprintf("%s of %s to be killed and to restart", container, pod), func() error {
		status, err := s.containerStatus(pod, container)
		if last := status.LastTerminationState.Terminated; last == nil || last.ExitCode != 137 || status.State.Running == nil {
			return errors.Join(err, fmt.Errorf("its status is %s", &status))
		}
		restarts = status.RestartCount
		return nil
	})
	return restarts
}

func (s *scene) wantKilledOnce(pod string, containers ...string) {
	s.t.Helper()
	for _, container := range containers {
		if restarts := s.waitKilled(pod, container); restarts != 1 {
			s.t.Errorf("%s of %s has restarted %d times", container, pod, restarts)
		}
	}
}

func (s *scene) wantSpared(pod string, containers ...string) {
	s.t.Helper()
	for _, container := range containers {
		s.in(pod, container, "true")
		if status, err := s.containerStatus(pod, container); err != nil || status.RestartCount > 0 {
			s.t.Errorf("%s of %s was not spared: %s (%v)", container, pod, &status, err)
		}
	}
}

func (s *scene) in(pod, container, script string) string {
	s.t.Helper()
	return s.kubectl("exec", pod, "--container", container, "--", "sh", "-ec", script)
}

// withContainer adds a container that is like the first, but for its mounts.
func withContainer(name string, mounts ...corev1.VolumeMount) func(*corev1.Pod) {
	return func(p *corev1.Pod) {
		added := *p.Spec.Containers[0].DeepCopy()
		added.Name, added.VolumeMounts, added.VolumeDevices = name, mounts, nil
		p.Spec.Containers = append(p.Spec.Containers, added)
	}
}

func withVolume(name string, source corev1.VolumeSource) func(*corev1.Pod) {
	return func(p *corev1.Pod) {
		p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	}
}

func withSecondClaim(claim string) func(*corev1.Pod) {
	return withVolume(claim, corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}})
}

func TestPowerLossRestartsOnlyTheContainersThatMountTheClaim(t *testing.T) {
	t.Parallel()
	for _, class := range []string{"faultcsi-disk", "faultcsi-fuse"} {
		t.Run(class, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			s.claim("data", withClass(class))
			s.claim("logs")
			s.pod("app", "data", withSecondClaim("logs"),
				withVolume("pods", corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/var/lib/kubelet/pods"}}),
				withContainer("part", corev1.VolumeMount{Name: "data", MountPath: "/part", SubPath: "part"}),
				withContainer("logger", corev1.VolumeMount{Name: "logs", MountPath: "/logs"}),
				withContainer("monitor", corev1.VolumeMount{
					Name: "pods", MountPath: "/pods", ReadOnly: true, MountPropagation: new(corev1.MountPropagationHostToContainer),
				}),
				func(p *corev1.Pod) { p.Spec.ShareProcessNamespace = new(true) })
			s.waitRunning("app")
			s.in("app", "app", "echo synced | dd of=/data/part/file conv=fsync")

			s.inject("data", "power-loss")
			s.wantKilledOnce("app", "app", "part")
			s.wantSpared("app", "logger", "monitor")
			s.shows(s.in("app", "part", "cat /part/file; echo later > /part/new"), "synced")
			s.shows(s.in("app", "app", "cat /data/part/new"), "later")
		})
	}
}

func TestARuleOnANamespaceCutsBothClaimsOfAPodOnce(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.claim("data")
	s.claim("wal", withClass("faultcsi-fuse"))
	s.pod("app", "data", withSecondClaim("wal"), func(p *corev1.Pod) {
		app := &p.Spec.Containers[0]
		app.VolumeMounts = append(app.VolumeMounts, corev1.VolumeMount{Name: "wal", MountPath: "/wal"})
	})
	s.waitRunning("app")
	s.sh("app", "for dir in /data /wal; do echo $dir | dd of=$dir/file conv=fsync; done")

	_, err := s.Faults.Inject(s.ctx(), faulttest.Namespace(s.Namespace), "power-loss pvc=*")
	s.must(err)
	s.wantKilledOnce("app", "app")
	s.shows(s.sh("app", "cat /data/file /wal/file; touch /data/new /wal/new"), "/data\n/wal")
}

// The rule is there before the pod, which gives the volume the disk layer.
func TestPowerLossOnARawBlockClaim(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.claim("data", asBlock, withRules("power-loss after=3s"))
	s.pod("app", "data", withDevice, withContainer("privileged"), func(p *corev1.Pod) {
		p.Spec.Containers[1].SecurityContext = &corev1.SecurityContext{Privileged: new(true)}
	})
	s.wantKilledOnce("app", "app")
	s.wantSpared("app", "privileged")
	s.eventually("the device to work", func() error {
		_, err := s.exec("app", "sh", "-c", "echo written | dd of=/dev/data conv=fsync")
		return err
	})
}

func TestPowerLossOnANodeCutsAllItsVolumes(t *testing.T) {
	s := newScene(t)
	nodes := map[string]string{"first": "node1", "second": "node1", "elsewhere": "node2"}
	for name, node := range nodes {
		s.claim(name)
		s.pod(name, name, onNode(node), withContainer("sidecar"))
	}
	for name := range nodes {
		s.waitRunning(name)
		s.in(name, "app", "echo synced | dd of=/data/file conv=fsync")
	}

	node := faulttest.Node("node1")
	t.Cleanup(func() {
		_, err := s.Faults.Heal(s.ctx(), node)
		s.must(err)
	})
	_, err := s.Faults.Inject(s.ctx(), node, "power-loss")
	s.must(err)
	for _, name := range []string{"first", "second"} {
		s.wantKilledOnce(name, "app")
		s.wantSpared(name, "sidecar")
		s.shows(s.in(name, "app", "touch /data/new; cat /data/file"), "synced")
	}
	s.wantSpared("elsewhere", "app")
}
