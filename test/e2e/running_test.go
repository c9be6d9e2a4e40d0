//go:build e2e

package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

const (
	syncedWrite = "dd if=/dev/zero of=/data/more bs=1M count=8 conv=fsync"
	// showUsage prints the share of the volume that is in use, as "used=97%".
	showUsage = "df -P /data | awk 'NR == 2 { print \"used=\" $5 }'"
)

func TestDiskFullShowsInDfAndInKubeletsMetrics(t *testing.T) {
	t.Parallel()
	p := newScene(t).play("disk-full", ruledBy("none"))
	p.do("write-data")
	listing := p.sh("app", "ls -A /data")
	p.inject("data", "disk-full")
	p.shows(p.sh("app", showUsage), "used=100%")
	if now := p.sh("app", "ls -A /data"); now != listing {
		t.Errorf("the pod sees %q, and saw %q before the fault", now, listing)
	}
	p.do("usage-above 90", "heal", "run "+syncedWrite, "usage-below 50", "check-data")
}

func TestGrowingAnXFSClaimCuresDiskFull(t *testing.T) {
	t.Parallel()
	p := newScene(t).play("disk-full", onXFS, ruledBy("none"))
	p.do("write-data")
	p.inject("data", "disk-full")
	p.do("probe "+syncedWrite, "expand 1Gi", "recover "+syncedWrite, "check-data")
}

func TestAReplacedPodGetsAWorkingVolume(t *testing.T) {
	t.Parallel()
	const directRead = "dd if=/data/witness of=/dev/null bs=4k iflag=direct"
	for _, c := range []struct {
		fault, kind string
		variation   variation
		probe       string
	}{
		{"read-only", "ext4", onExt4, syncedWrite},
		{"disk-failure", "ext4", onExt4, syncedWrite + "; " + directRead},
		{"disk-failure", "xfs", onXFS, syncedWrite + "; " + directRead},
		{"filesystem-shutdown", "ext4", onExt4, syncedWrite},
		{"filesystem-shutdown", "xfs", onXFS, syncedWrite},
		{"stale-mount", "ext4", onExt4, syncedWrite},
	} {
		t.Run(c.fault+" on "+c.kind, func(t *testing.T) {
			t.Parallel()
			p := newScene(t).play(c.fault, c.variation, ruledBy("none"))
			p.do("write-data")
			p.inject("data", c.fault)
			p.do("probe "+c.probe, "heal", "replace-pod", "run "+syncedWrite, "check-data")
		})
	}
}

func TestANonRootPodWithFSGroupWorksOnTheFileLayer(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.claim("data", withClass("faultcsi-fuse"))
	s.pod("app", "data", func(p *corev1.Pod) {
		p.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: new(int64(1000)), RunAsGroup: new(int64(1000)), FSGroup: new(int64(2000))}
		container := &p.Spec.Containers[0]
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: "data", MountPath: "/part", SubPath: "part"})
	})
	s.waitRunning("app")
	s.shows(s.sh("app", "grep ' /data ' /proc/mounts"), " fuse ")
	s.shows(s.sh("app", "mkdir /data/dir && echo hello > /part/file && stat -c '%n %u:%g %a' /data/dir /data/part/file"),
		"/data/dir 1000:2000 2755\n/data/part/file 1000:2000 644")
	s.shows(s.sh("app", "chown 0 /part/file || true"), "Operation not permitted")

	s.inject("data", "io-error errno=ESTALE op=read path=part/*")
	s.shows(s.sh("app", "cat /part/file || true"), "Stale file handle")
	s.heal("data")
	s.shows(s.sh("app", "cat /part/file"), "hello")
}

// Node.Kill returns only when every process of the node has ended.
func TestKillingANodeWithFaultsActiveLeavesNoProcessAndLosesNoSyncedData(t *testing.T) {
	s := newScene(t)
	node := local.Nodes()[0]
	rules := []string{"hung-io op=write", "slow-io op=write time=1h", "stale-mount", "disk-failure", "read-only", "disk-full"}
	name := func(rule string) string { return strings.Fields(rule)[0] }
	for _, rule := range rules {
		s.claim(name(rule), withClass("faultcsi-fuse"))
		s.pod(name(rule), name(rule), onNode(node.Name()))
	}
	for _, rule := range rules {
		s.waitRunning(name(rule))
		s.sh(name(rule), "echo synced | dd of=/data/witness conv=fsync")
		s.inject(name(rule), rule)
		s.sh(name(rule), "while :; do "+syncedWrite+"; sleep 1; done </dev/null >/dev/null 2>&1 &")
		s.waitFired(name(rule), name(rule), 1)
	}

	s.must(node.Kill(s.ctx()))
	s.must(node.Start(s.ctx()))
	s.must(local.AwaitDriver(s.ctx()))

	for _, rule := range rules {
		s.heal(name(rule))
		s.deletePod(name(rule))
		s.pod(name(rule), name(rule), onNode(node.Name()))
	}
	for _, rule := range rules {
		s.waitRunning(name(rule))
		s.shows(s.sh(name(rule), syncedWrite+" && cat /data/witness"), "synced")
	}
}
