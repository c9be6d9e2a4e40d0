//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/faultcsi/faultcsi/internal/names"
)

// Tests named TestBare run on a cluster that has neither the driver nor the snapshot CRDs.

// bareScene is a scene that ends by uninstalling the driver, which fails if the test has left a volume.
func bareScene(t *testing.T) *scene {
	t.Helper()
	s := &scene{t: t}
	box, err := api.Open(s.ctx(), "bare")
	s.must(err)
	s.Sandbox = box
	t.Cleanup(func() {
		s.kubectl("delete", "namespace", s.Namespace, "--wait=false")
		s.installerSucceeds("uninstall")
	})
	return s
}

// installer runs faultcsi install or uninstall, and returns all that it printed.
func (s *scene) installer(args ...string) (string, error) {
	output, err := exec.CommandContext(s.ctx(), filepath.Join(local.Bin(), "faultcsi"), append(args, "--kubeconfig", local.Kubeconfig())...).CombinedOutput()
	s.t.Logf("faultcsi %s:\n%s", strings.Join(args, " "), output)
	return string(output), err
}

func (s *scene) installerFails(cause string, args ...string) {
	s.t.Helper()
	output, err := s.installer(args...)
	if err == nil {
		s.t.Fatal("the command succeeded")
	}
	s.shows(output, "error: …"+cause)
}

func (s *scene) installerSucceeds(args ...string) {
	s.t.Helper()
	_, err := s.installer(args...)
	s.must(err)
}

func TestBareInstallNamesWhatIsWrong(t *testing.T) {
	s := bareScene(t)
	s.installerFails("does not have the image localhost/absent:1", "install", "--image", "localhost/absent:1")
	s.installerFails("no such kubelet directory", "install", "--kubelet-dir", "/var/lib/absent")

	for _, node := range []string{"node1", "node2"} {
		s.onNode(node, "mkdir -p /var/lib/private; mount -t tmpfs private /var/lib/private; mount --make-private /var/lib/private")
		t.Cleanup(func() { s.onNode(node, "umount --lazy /var/lib/private") })
	}
	s.installerFails("is not a shared mount", "install", "--kubelet-dir", "/var/lib/private")

	// A socket cannot be opened, as the device cannot be on a kernel with no loop driver.
	s.onNode("node2", "mount --bind /run/containerd/containerd.sock /dev/loop-control")
	restore := sync.OnceFunc(func() { s.onNode("node2", "umount /dev/loop-control") })
	t.Cleanup(restore)
	s.installerFails("node2 exited…loop", "install", "--kubelet-dir", "/var/lib/kubelet")

	restore()
	s.installerSucceeds("install")
}

func TestBareInstallUseAndUninstall(t *testing.T) {
	s := bareScene(t)
	manifests := filepath.Join(local.Checkout(), "deploy", "kubernetes")
	s.kubectl("apply", "--namespace", names.Namespace, "-k", manifests)
	s.must(local.AwaitDriver(s.ctx()))
	s.claim("data")
	ext4Layout.start(s, "app", "data", "node1")
	checksum, volume := ext4Layout.fill(s, "app"), s.volume("data")
	s.pod("inline", "", inline(nil))
	s.waitRunning("inline")
	s.installerFails(fmt.Sprintf("persistentvolume/%s (Bound, claim %s/data)…pod/inline", volume.Name, s.Namespace), "uninstall")

	// Deleting the manifests takes the owner records with it, and must lose no volume.
	s.kubectl("delete", "--namespace", names.Namespace, "-k", manifests)
	s.installerSucceeds("install")
	s.deletePod("app")
	ext4Layout.start(s, "app", "data", "node2")
	ext4Layout.check(s, "app", checksum)
	s.snapshotOnceTheCRDsAreAdded(volume.Handle)
	logs := s.kubectl("logs", "--namespace", names.Namespace, "-l", "app.kubernetes.io/name=faultcsi", "--all-containers", "--tail=-1")
	if strings.Contains(logs, "forbidden") {
		t.Errorf("a component lacks a permission:\n%s", logs)
	}

	s.deletePod("app")
	s.deletePod("inline")
	s.kubectl("delete", "pvc", "data")
	s.must(s.WaitVolumesDeleted(s.ctx()))
	s.installerSucceeds("uninstall")
	s.installerSucceeds("uninstall")
	s.eventually("no trace of the driver", func() error {
		objects := s.kubectl("get", "-o", "yaml", "nodes,csinodes,csidrivers,storageclasses,clusterroles,clusterrolebindings,volumeattachments")
		lines := slices.DeleteFunc(strings.Split(objects, "\n"), func(line string) bool {
			return !strings.Contains(line, "faultcsi.io") && !strings.Contains(line, "name: faultcsi")
		})
		if left := strings.Join(lines, "\n") + s.kubectl("get", "namespace", names.Namespace, "--ignore-not-found") + s.held(volume); left != "" {
			return errors.New(left)
		}
		return nil
	})
	for _, node := range []string{"node1", "node2"} {
		s.onNode(node, "! grep -e ' "+dataDir+"' -e faultcsi.io -e kubernetes.io~csi /proc/self/mountinfo")
	}
}

func (s *scene) snapshotOnceTheCRDsAreAdded(volumeID string) {
	s.t.Helper()
	s.addSnapshotCRDs()
	s.kubectl("create", "-k", filepath.Join(local.Checkout(), "deploy", "snapshots"))

	id := s.createSnapshotContent("late", volumeID)
	s.waitCopies(id, "node2")
	s.installerFails("volumesnapshotcontent/late", "uninstall")

	s.kubectl("delete", "volumegroupsnapshotclass/faultcsi")
	s.installerSucceeds("install")
	s.kubectl("get", "volumesnapshotclass/faultcsi", "volumegroupsnapshotclass/faultcsi")
	s.deleteSnapshotContent("late")
	s.waitCopies(id)
}
