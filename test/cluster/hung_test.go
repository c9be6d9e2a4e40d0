//go:build linux && e2e

package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/faultcsi/faultcsi/internal/storage/loop"
	"github.com/faultcsi/faultcsi/test/cluster/internal/shell"
)

// hungPod has a filesystem and a raw device, both on the disk layer.
const hungPod = `
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: files},
 spec: {storageClassName: faultcsi-disk, accessModes: [ReadWriteOnce], resources: {requests: {storage: 64Mi}}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: raw},
 spec: {storageClassName: faultcsi-disk, accessModes: [ReadWriteOnce], resources: {requests: {storage: 64Mi}}, volumeMode: Block}}
---
{apiVersion: v1, kind: Pod, metadata: {name: app}, spec: {
 containers: [{name: app, image: "busybox:stable", command: [sleep, infinity],
   volumeMounts: [{name: files, mountPath: /data}], volumeDevices: [{name: raw, devicePath: /dev/raw}]}],
 volumes: [{name: files, persistentVolumeClaim: {claimName: files}}, {name: raw, persistentVolumeClaim: {claimName: raw}}]}}
`

func (s spare) kubectl(args ...string) string {
	s.t.Helper()
	out, err := s.Kubectl(s.t.Context(), args...)
	s.must(err)
	return out
}

func (s spare) faultcsi(args ...string) *exec.Cmd {
	return exec.CommandContext(s.t.Context(), s.path("bin", "faultcsi"), append(args, "--kubeconfig", s.Kubeconfig())...)
}

// awaitWriters waits until the pod has a writer in each of these states, and no other.
func (s spare) awaitWriters(states string) {
	s.t.Helper()
	s.must(waitFor(s.t.Context(), fmt.Sprintf("writers in the states %q", states), func(context.Context) error {
		if got := s.kubectl("exec", "app", "--", "sh", "-c", `ps -o stat,comm | awk '$2 == "dd" { printf "%c", $1 }'`); got != states {
			return errors.New("they are " + got)
		}
		return nil
	}))
}

func (s spare) hangWriters() {
	s.t.Helper()
	for claim, path := range map[string]string{"files": "/data/file", "raw": "/dev/raw"} {
		_, err := shell.Output(s.faultcsi("inject", claim, "hung-disk"))
		s.must(err)
		s.kubectl("exec", "app", "--", "sh", "-c", `(dd if=/dev/zero of=$0 bs=4k count=1 conv=fsync; true) </dev/null >/dev/null 2>&1 &`, path)
		_, err = shell.Output(s.faultcsi("wait", claim, "hung-disk"))
		s.must(err)
	}
	s.awaitWriters("DD")
}

func TestAHungDiskLetsGoAtUninstallAndAtTheEndOfTheCluster(t *testing.T) {
	s := newSpare(t)
	running, err := Open()
	s.must(err)
	s.must(os.Symlink(filepath.Join(running.checkout, "deploy"), filepath.Join(s.checkout, "deploy")))
	s.run("up", s.cache, "--nodes=1", "--snapshots=false", "--install", "--driver", running.path("libexec", "faultcsi"))
	manifest := filepath.Join(t.TempDir(), "pod.yaml")
	s.must(os.WriteFile(manifest, []byte(hungPod), 0o600))
	s.kubectl("apply", "--filename", manifest)
	s.kubectl("wait", "pod/app", "--for=condition=Ready", "--timeout", patience.String())

	s.hangWriters()
	out, err := s.faultcsi("uninstall").CombinedOutput()
	if err == nil || !strings.Contains(string(out), "still in use") || strings.Count(string(out), "Healed hung-disk") != 2 {
		t.Fatalf("uninstall should heal both disks, and then refuse, but said:\n%s", out)
	}
	s.awaitWriters("")

	s.hangWriters()
	ids := strings.Fields(s.kubectl("get", "pv", "--output=jsonpath={.items[*].spec.csi.volumeHandle}"))
	devices := func() []loop.Attachment {
		return slices.DeleteFunc(loop.Attached(), func(device loop.Attachment) bool {
			return !slices.ContainsFunc(ids, func(id string) bool { return strings.Contains(device.BackingFile, id) })
		})
	}
	if len(devices()) != 2 {
		t.Errorf("want a device for each volume, got %v", devices())
	}
	s.run("down")
	s.expectOnlyLogs() // A control group that has a process cannot be removed.
	if left := devices(); len(left) > 0 {
		t.Errorf("loop devices are left: %v", left)
	}
}
