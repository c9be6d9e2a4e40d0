//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/faultcsi/faultcsi/pkg/faults"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

// mountCase is how a fault from the reports of mount trouble goes when it is armed before the first mount.
type mountCase struct {
	// show brings out the symptom, and recover follows the healing.
	show, recover []string
	// held is part of what the kernel must hold of the volume during the symptom, and free what it must not.
	held, free string
	// notOnBlock marks a fault that raw block volumes must refuse.
	notOnBlock bool
}

var (
	atMount   = []string{"symptom"}
	atUnmount = []string{"write-data", "delete-pod", "symptom"}
	firstUse  = []string{"write-data", "check-data"}
	nextUse   = []string{"detached", "create-pod", "check-data"}

	mountCases = map[string]mountCase{
		"missing-staging-device": {show: atMount, recover: firstUse, held: "is backed by", free: "mounted on", notOnBlock: true},
		"silent-timeout":         {show: atMount, recover: firstUse, held: "is backed by", free: "mounted on"},
		"missing-endpoints":      {show: atMount, recover: firstUse, held: "is backed by", free: "/pods/"},
		"empty-error":            {show: atMount, recover: firstUse, held: "is backed by", free: "/pods/"},
		"private-mount":          {show: atMount, recover: firstUse, held: "/pods/", notOnBlock: true},
		"stuck-unpublish":        {show: append(atUnmount, "see pod/app {.metadata.deletionTimestamp} …"), recover: nextUse, held: "mounted on …/pvc-"},
		"leaked-mount":           {show: atUnmount, recover: nextUse, held: "/globalmount", free: "/pods/", notOnBlock: true},
		"volume-in-use": {
			show:    []string{"write-data", "delete-pod", "delete-claim", "symptom", "see pv {.status.phase} Failed"},
			recover: []string{"deleted"}, held: "is backed by", free: "mounted on",
		},
	}
)

func TestMountFaultsArmedBeforeTheFirstMount(t *testing.T) {
	t.Parallel()
	for _, fault := range faults.All() {
		if fault.Section != faults.MountReports {
			continue
		}
		c, ok := mountCases[fault.Name]
		if !ok {
			t.Errorf("%s has no case", fault.Name)
			continue
		}
		for kind, variation := range map[string]variation{"ext4": onExt4, "xfs": onXFS, "block": onBlock} {
			t.Run(fault.Name+" on "+kind, func(t *testing.T) {
				t.Parallel()
				p := newScene(t).play(fault.Name, variation)
				switch {
				case kind == "block" && c.notOnBlock:
					p.do(firstUse...)
					p.waitRefused("data")
				case kind == "block" && fault.Name == "silent-timeout":
					c.check(p, "event MapVolume.SetUpDevice failed…DeadlineExceeded") // kubelet's words for a block stage
				default:
					c.check(p, c.show...)
				}
			})
		}
	}
}

func (c mountCase) check(p performance, show ...string) {
	volume := p.volume("data")
	p.do(show...)
	held := p.held(volume)
	p.shows(held, c.held)
	if c.free != "" && strings.Contains(held, c.free) {
		p.t.Fatalf("want no %q in:\n%s", c.free, held)
	}
	p.do("heal")
	p.do(c.recover...)
}

// waitRefused waits until the claim's only rule is refused, with a reason.
func (s *scene) waitRefused(claim string) {
	s.t.Helper()
	s.eventually("the rule to be refused", func() error {
		reports, err := s.Faults.Status(s.t.Context(), faulttest.Claim(s.Namespace, claim))
		if err == nil && (len(reports) != 1 || reports[0].Rules[0].State != faults.Refused || reports[0].Rules[0].Reason == "") {
			err = fmt.Errorf("the status is %+v", reports)
		}
		return err
	})
}

// TestReproduceAll arms the other five of these faults on a volume that is in use.
func TestTeardownFaultsArmedUnderARunningPod(t *testing.T) {
	t.Parallel()
	for fault, rule := range map[string]string{
		"stuck-unpublish": "stuck-unpublish", "leaked-mount": "leaked-mount", "volume-in-use": "volume-in-use phase=Failed",
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			p := newScene(t).play(fault, ruledBy(faults.None))
			p.do("write-data")
			p.annotate(rule)
			mountCases[fault].check(p, mountCases[fault].show...)
		})
	}
}

func TestANewClaimCuresTheMissingStagingDevice(t *testing.T) {
	t.Parallel()
	p := newScene(t).play("missing-staging-device")
	p.do("symptom", "replace-claim", "write-data", "check-data")
}

func TestCreatingTheEndpointsCuresTheMount(t *testing.T) {
	t.Parallel()
	p := newScene(t).play("missing-endpoints")
	p.do("symptom")
	p.apply("{apiVersion: v1, kind: Endpoints, metadata: {name: glusterfs-cluster}}")
	p.do(firstUse...)
}

func TestMakingTheMountSharedCuresThePrivateMount(t *testing.T) {
	t.Parallel()
	p := newScene(t).play("private-mount")
	p.do("symptom")
	node, volume := p.node(p.nodeOf("app")), p.volume("data")
	mounts, err := node.Mounts()
	p.must(err)
	var private []string
	for _, mount := range mounts {
		if strings.HasSuffix(mount.Mountpoint, volume.Name+"/mount") && mount.Optional == "" {
			private = append(private, mount.Mountpoint)
		}
	}
	if len(private) != 1 {
		t.Fatalf("the volume's private mounts are %q, want its one target", private)
	}
	_, err = node.Run(p.ctx(), "mount", "--make-rshared", private[0])
	p.must(err)
	p.do(firstUse...)
}

func TestThePodIsDeletedAndTheVolumeIsNotReleased(t *testing.T) {
	t.Parallel()
	// The provisioner tries again and again while the volume is Released, and not once it is Failed.
	for phase, deletes := range map[string]int{"Released": 3, "Failed": 1} {
		t.Run(phase, func(t *testing.T) {
			t.Parallel()
			p := newScene(t).play("volume-in-use", ruledBy("leaked-mount volume-in-use phase="+phase))
			p.do("write-data")
			volume := p.volume("data")
			p.do("delete-pod", "delete-claim", "symptom")
			p.eventually("the real delete to refuse", func() error {
				calls, err := p.Faults.Calls(t.Context(), faulttest.Volume(volume.Name))
				refusals := slices.DeleteFunc(calls, func(c faulttest.Call) bool {
					return c.RPC != "DeleteVolume" || !strings.HasPrefix(c.Message, "VolumeInUse")
				})
				if err == nil && len(refusals) < deletes {
					err = fmt.Errorf("it has refused %d times", len(refusals))
				}
				return err
			})
			p.do("see pv {.status.phase} " + phase)
			p.shows(p.held(volume), "is backed by…/globalmount")
			p.do("heal", "deleted")
		})
	}
}

func TestKubeletsOwnTimeoutIsSilentForTwoMinutes(t *testing.T) {
	t.Parallel()
	p := newScene(t).play("silent-timeout", ruledBy("silent-timeout"))
	p.waitFired("data", "silent-timeout", 1)
	// Any new pod may get other warnings, when kubelet asks for its claim before the node authorizer knows of the pod.
	first, err := p.WaitWarning(p.ctx(), "kubelet's first warning of a deadline", func(e corev1.Event) bool {
		return e.Source.Component == "kubelet" && strings.Contains(strings.ToLower(e.Message), "deadline")
	})
	p.must(err)
	p.shows(first.Message, "MountVolume.MountDevice failed…code = DeadlineExceeded")
	p.waitKubeletLog(p.nodeOf("app"), "unmounted volumes=[data]…context deadline exceeded…"+p.Namespace+"/app")

	p.waitFired("data", "silent-timeout", 2) // a retry times out as well, and is not turned away
	p.do("heal", "write-data", "check-data")
	calls, err := p.Faults.Calls(p.ctx(), faulttest.Claim(p.Namespace, "data"))
	p.must(err)
	for _, call := range calls {
		if strings.Contains(call.Result(), "Aborted") {
			t.Errorf("%s got %s", call.RPC, call.Result())
		}
	}
}
