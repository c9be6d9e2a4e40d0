//go:build e2e

package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

const (
	// releasedCommit is the oldest version that a cluster can be upgraded from.
	releasedCommit = "fb6d025"
	releasedImage  = "localhost/faultcsi:" + releasedCommit
)

var writerLayouts = []layout{ext4Layout, xfsLayout, blockLayout}

func TestBareUpgradeFromTheReleaseUnderRunningPods(t *testing.T) {
	s := bareScene(t)
	s.addSnapshotCRDs()
	released := s.buildRelease()
	released("install", "--image", releasedImage)

	// Each publish of this volume is a chance, and all but the first fire.
	s.claim("counted", withRules("delay rpc=NodePublishVolume time=10ms skip=1"))
	s.claim("full")
	s.claim("leaked", withRules("leaked-mount"))
	for _, name := range []string{"counted", "full", "leaked"} {
		s.pod(name, name, onNode("node1"))
	}
	for _, l := range writerLayouts {
		s.claim(l.name, l.claim)
		s.pod(l.name, l.name, l.pod, onNode("node1"), l.writeForEver)
	}
	checksums := map[string]string{}
	for _, l := range writerLayouts {
		s.waitRunning(l.name)
		checksums[l.name] = l.fill(s, l.name)
	}
	for _, name := range []string{"counted", "full", "leaked"} {
		s.waitRunning(name)
		checksums[name] = ext4Layout.fill(s, name)
	}
	s.pod("counted-2", "counted", onNode("node1"))
	s.deletePod("leaked")
	snapshotID := s.createSnapshotContent("backup", s.volume("ext4").Handle)
	checksums["backup"], checksums["ext4"] = checksums["ext4"], ext4Layout.fill(s, "ext4")
	released("inject", "-n", s.Namespace, "pvc/full", "disk-full")
	released("wait", "-n", s.Namespace, "pvc/leaked", "leaked-mount")
	s.waitRunning("counted-2")
	s.wantFired("counted", 1)

	s.installerSucceeds("install")
	s.eventually("the released driver's pods to go", func() error {
		if images := s.kubectl("get", "pods", "--namespace", names.Namespace, "-o", "jsonpath={..image}"); strings.Contains(images, releasedImage) {
			return fmt.Errorf("the pods run %s", images)
		}
		return nil
	})

	// Had the counts begun anew, this publish would be the one that is skipped.
	s.pod("counted-3", "counted", onNode("node1"))
	s.waitRunning("counted-3")
	s.wantFired("counted", 2)

	const write = "dd if=/dev/zero of=/data/more bs=1M count=8 conv=fsync"
	s.shows(s.sh("full", write+" || true"), "No space left on device")
	s.heal("full")
	s.sh("full", write)
	ext4Layout.check(s, "full", checksums["full"])

	leaked := s.volume("leaked")
	s.shows(s.held(leaked), "/globalmount")
	s.heal("leaked")
	s.must(local.AwaitNoLeftovers(s.ctx(), leaked))

	for _, l := range writerLayouts {
		s.wantWriterUndisturbed(l.name)
		s.deletePod(l.name)
		s.pod(l.name+"-moved", l.name, l.pod, onNode("node2"))
	}
	s.pod("leaked-moved", "leaked", onNode("node2"))
	s.bindSnapshot("backup")
	s.claim("backup", fromSnapshot("backup"))
	s.pod("backup-moved", "backup", onNode("node2"))
	for claim, l := range map[string]layout{"ext4": ext4Layout, "xfs": xfsLayout, "block": blockLayout, "leaked": ext4Layout, "backup": ext4Layout} {
		s.waitRunning(claim + "-moved")
		l.check(s, claim+"-moved", checksums[claim])
		s.waitCopies(s.volume(claim).Handle, "node2")
	}

	s.kubectl("delete", "volumesnapshot", "backup")
	s.deleteSnapshotContent("backup")
	s.waitCopies(snapshotID)
	s.kubectl("delete", "pods,pvc", "--all")
	s.must(s.WaitVolumesDeleted(s.ctx()))
	for _, volume := range everCreated.in(func(namespace string) bool { return namespace == s.Namespace }) {
		s.must(local.AwaitNoLeftovers(s.ctx(), volume))
		s.waitCopies(volume.Handle)
	}
}

// buildRelease builds the released program from the repository's history, and
// gives the nodes its image. The function runs one of its commands.
func (s *scene) buildRelease() (run func(args ...string)) {
	s.t.Helper()
	mustRun := func(cmd *exec.Cmd) {
		s.t.Helper()
		output, err := cmd.CombinedOutput()
		s.t.Logf("%s:\n%s", cmd, output)
		s.must(err)
	}
	dir := s.t.TempDir()
	archive, program := filepath.Join(dir, "source.tar"), filepath.Join(dir, "faultcsi")
	mustRun(exec.CommandContext(s.ctx(), "git", "-C", local.Checkout(), "archive", "--output", archive, releasedCommit))
	mustRun(exec.CommandContext(s.ctx(), "tar", "--extract", "--file", archive, "--directory", dir))
	build := exec.CommandContext(s.t.Context(), "go", "-C", dir, "build", "-ldflags", "-s -w", "-o", program, "./cmd/faultcsi")
	build.Env = append(build.Environ(), "CGO_ENABLED=0", "GOWORK=off")
	mustRun(build)
	s.must(local.LoadDriverImage(s.ctx(), program, releasedImage))
	return func(args ...string) {
		s.t.Helper()
		mustRun(exec.CommandContext(s.ctx(), program, append(args, "--kubeconfig", local.Kubeconfig())...))
	}
}

// writeForEver makes a pod write a block, sync it and read it back from the disk, over and
// over. The first error or wrong byte ends its container. /tmp/rounds has a line for each round.
func (l layout) writeForEver(pod *corev1.Pod) {
	file := "/data/block"
	if l.name == blockLayout.name {
		file = l.file
	}
	// Block 2048 lies beyond what fill writes.
	pod.Spec.Containers[0].Command = []string{"sh", "-ec", `while :; do
		head -c 4096 /dev/urandom >/tmp/block
		dd if=/tmp/block of=` + file + ` bs=4k seek=2048 conv=notrunc,fsync status=none
		dd if=` + file + ` bs=4k skip=2048 count=1 iflag=direct status=none | cmp - /tmp/block
		echo >>/tmp/rounds
		usleep 50000
	done`}
}

func (s *scene) wantWriterUndisturbed(name string) {
	s.t.Helper()
	before, err := strconv.Atoi(s.sh(name, "wc -l </tmp/rounds"))
	s.must(err)
	s.sh(name, fmt.Sprintf("until test $(wc -l </tmp/rounds) -gt %d; do usleep 50000; done", before+1))
	pod, err := s.Kube.CoreV1().Pods(s.Namespace).Get(s.ctx(), name, metav1.GetOptions{})
	s.must(err)
	if container := pod.Status.ContainerStatuses[0]; container.RestartCount > 0 || container.State.Running == nil {
		s.t.Errorf("the writer on %s was disturbed: %s", name, &container)
	}
}

// wantFired reads a claim's count of its one rule. The driver may take a moment to report it.
func (s *scene) wantFired(claim string, times int64) {
	s.t.Helper()
	s.eventually(fmt.Sprintf("the rule on %s to have fired %d times", claim, times), func() error {
		status, err := faults.ParseStatus(s.kubectl("get", "pvc", claim, "-o", `jsonpath={.metadata.annotations.faultcsi\.io/status}`))
		if err == nil && (len(status.Rules) != 1 || status.Rules[0].Fired != times) {
			return fmt.Errorf("the status is %+v", status)
		}
		return err
	})
}
