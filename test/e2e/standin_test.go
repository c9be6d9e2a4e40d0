//go:build e2e

package e2e

import (
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/faultcsi/faultcsi/internal/names"
)

func withNoClass(c *corev1.PersistentVolumeClaim) { c.Spec.StorageClassName = nil }

// classes describes the cluster's StorageClasses, without what the API server gives each new object.
func (s *scene) classes() string {
	s.t.Helper()
	return s.kubectl("get", "storageclasses", "-o",
		`jsonpath={range .items[*]}{.metadata.name} {.provisioner} {.parameters} {.volumeBindingMode} {.metadata.annotations}{"\n"}{end}`)
}

func TestBareInstallStandsInForTheClustersClasses(t *testing.T) {
	s := bareScene(t)
	s.apply(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: rancher.io/local-path,
		metadata: {name: standard, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}`)
	s.apply(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: gp3}, provisioner: ebs.csi.aws.com,
		volumeBindingMode: WaitForFirstConsumer, parameters: {type: gp3, fsType: xfs}}`)
	t.Cleanup(func() { s.kubectl("delete", "storageclass", "standard", "gp3") })
	before := s.classes()
	s.installerFails("has a class gp3 already, of ebs.csi.aws.com", "install", "--class", "gp3")

	const otherDir = "/var/lib/other dir"
	output, err := s.installer("install", "--class", "fast", "--class", "gp3", "--replace-class", "--default-class", "--layer", "file",
		"--data-dir", otherDir, "--snapshot-crds", s.snapshotCRDDir())
	s.must(err)
	s.shows(output, "Checked node1, node2:")
	if strings.Contains(output, "could not be checked") {
		t.Error("the nodes were not checked")
	}
	s.claim("named", withClass("gp3"))
	s.claim("unnamed", withNoClass)
	for _, name := range []string{"named", "unnamed"} {
		s.pod(name, name, onNode("node1"))
	}
	for _, name := range []string{"named", "unnamed"} {
		s.waitRunning(name)
		s.shows(s.sh(name, "grep ' /data ' /proc/mounts"), "fuse")
	}
	s.shows(s.kubectl("get", "pv", s.volume("named").Name, "-o", "jsonpath={.spec.csi.fsType}"), "xfs")
	s.shows(s.onNode("node1", "ls '"+otherDir+"/volumes'"), s.volume("unnamed").Handle)
	s.inject("unnamed", "io-error op=write")
	s.shows(s.sh("unnamed", "dd if=/dev/zero of=/data/f count=1 || true"), "Input/output error")
	s.heal("unnamed")

	// A later install keeps all of that, and does not take the data from under the volumes.
	installed := s.classes()
	s.installerSucceeds("install")
	s.installerFails("cannot change from "+otherDir, "install", "--data-dir", dataDir)
	if got := s.classes(); got != installed {
		t.Errorf("the classes were\n%s\nand are\n%s", installed, got)
	}
	s.createWithKubectl(`{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {name: backup},
		spec: {volumeSnapshotClassName: faultcsi, source: {persistentVolumeClaimName: unnamed}}}`)
	s.waitField("volumesnapshot/backup", ".status.readyToUse", "true")
	s.kubectl("delete", "volumesnapshot", "backup")
	if logs := s.kubectl("logs", "--namespace", names.Namespace, "deployment/faultcsi-snapshot-controller"); strings.Contains(logs, "forbidden") {
		t.Errorf("the snapshot controller lacks a permission:\n%s", logs)
	}

	s.kubectl("delete", "pods,pvc", "--all")
	s.must(s.WaitVolumesDeleted(s.ctx()))
	s.installerSucceeds("uninstall")
	if got := s.classes() + s.kubectl("get", "crd", "-o", "name"); got != before {
		t.Errorf("the cluster had\n%s\nand has\n%s", before, got)
	}
}

func TestBareTheControllersNodeDies(t *testing.T) {
	s := bareScene(t)
	s.installerSucceeds("install")
	alive, dead := "node1", "node2"
	if s.routerProcess().pod.Spec.NodeName == alive {
		alive, dead = dead, alive
	}
	revive := sync.OnceFunc(func() {
		s.must(s.node(dead).Start(s.ctx()))
		s.kubectl("wait", "--for=condition=Ready", "--timeout", patience.String(), "node/"+dead)
		s.must(local.AwaitDriver(s.ctx()))
	})
	t.Cleanup(revive)
	s.must(s.node(dead).Kill(s.ctx()))

	// By Kubernetes' own tolerations the controller would stay there for longer than this waits.
	s.claim("data")
	s.pod("app", "data", onNode(alive))
	s.waitRunning("app")
	s.deletePod("app")
	s.kubectl("delete", "pvc", "data")
	s.must(s.WaitVolumesDeleted(s.ctx()))

	// An option that changes the node pods makes this an upgrade.
	output, err := s.installer("install", "--data-dir", "/var/lib/upgraded", "--timeout=2m")
	s.must(err)
	s.shows(output, "Not Ready, and so left out: "+dead)
	revive()
}
