package router_test

import (
	"crypto/tls"
	"fmt"
	"os"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/faultcsi/faultcsi/internal/cluster/discovery"
	"github.com/faultcsi/faultcsi/internal/cluster/peer"
	"github.com/faultcsi/faultcsi/internal/cluster/pki"
	"github.com/faultcsi/faultcsi/internal/cluster/router/routertest"
	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/internal/storage"
	"github.com/faultcsi/faultcsi/internal/testing/testenv"
)

func TestAnswersPassThroughExactly(t *testing.T) {
	r := newRig(t)
	id := r.create(volumeOn(r.Node1, "data", ""))
	for code := codes.Canceled; code <= codes.Unauthenticated; code++ {
		for _, message := range []string{"", " 100% dîsk on fire "} {
			r.setRules(id, fmt.Sprintf(`error rpc=ControllerPublishVolume,DeleteVolume code=%d message="%s" times=2`, code, message))
			for _, err := range []error{r.attach(id, r.Node2), r.delete(id)} {
				if got := status.Convert(err); got.Code() != code || got.Message() != message {
					t.Errorf("got %v, want %s with %q", err, code, message)
				}
			}
		}
	}
	r.must(r.delete(id))
	r.AwaitNothingLeft()
}

func TestCallerWithoutTheKeysIsRefused(t *testing.T) {
	r := newRig(t)
	call := func(node discovery.Node, options ...grpc.DialOption) error {
		client := peer.NewClient(r.Keys, options...)
		defer client.Close()
		_, err := client.HasRoom(t.Context(), node)
		return err
	}
	r.must(call(r.Node1.Node))

	certPEM, keyPEM, err := pki.GenerateKeys()
	r.must(err)
	foreign, err := tls.X509KeyPair(certPEM, keyPEM)
	r.must(err)
	foreignKeys := &pki.Keys{}
	r.must(foreignKeys.Set(certPEM, keyPEM))
	// The two that skip verification would talk to the node, so it is the node that refuses.
	for name, stranger := range map[string]credentials.TransportCredentials{
		"no TLS":               insecure.NewCredentials(),
		"no certificate":       credentials.NewTLS(&tls.Config{InsecureSkipVerify: true}),
		"another certificate":  credentials.NewTLS(&tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{foreign}}),
		"another installation": foreignKeys.Credentials(),
	} {
		if err := call(r.Node1.Node, grpc.WithTransportCredentials(stranger)); status.Code(err) != codes.Unavailable {
			t.Errorf("with %s: got %v", name, err)
		}
	}
	r.wantError(call(discovery.Node{Name: "node2", Address: r.Node1.Address}), codes.Unavailable, "reached node node1")
}

func TestSilentNodeAffectsOnlyItsOwnVolumes(t *testing.T) {
	r := newRig(t)
	id := r.create(volumeOn(r.Node1, "stranded", ""))
	data := r.fill(id, r.Node1, 1<<20)
	r.Node1.Kill()

	_, createErr := r.CreateVolume(t.Context(), volumeOn(r.Node2, "stranded", ""))
	for _, err := range []error{createErr, r.attach(id, r.Node2), r.attach(id, r.Node1), r.detach(id, r.Node1), r.delete(id)} {
		r.wantError(err, codes.Unavailable, "")
	}
	for i := range 5 {
		other := r.create(volumeOn(nil, fmt.Sprint("other", i), ""))
		r.wantData(other, r.Node2, r.fill(other, r.Node2, 1<<20))
		r.must(r.delete(other))
	}
	listed, err := r.ListVolumes(t.Context(), &csi.ListVolumesRequest{})
	if err != nil || len(listed.GetEntries()) != 1 || listed.GetEntries()[0].GetVolume().GetVolumeId() != id {
		t.Errorf("listed %v, %v", listed, err)
	}
	health, err := r.ControllerListVolumeHealth(t.Context(), &csi.ControllerListVolumeHealthRequest{})
	if err != nil || len(health.GetEntries()) != 1 || health.GetEntries()[0].GetHealthStatuses()[0].GetStatus() != csi.VolumeHealthErrorType_INACCESSIBLE {
		t.Errorf("the health is %v, %v", health, err)
	}

	r.Node1.Start()
	r.wantData(id, r.Node2, data)
}

func TestOutOfServiceNodeDetachesWhenItReturns(t *testing.T) {
	r := newRig(t)
	id := r.create(volumeOn(r.Node1, "data", ""))
	data := r.fill(id, r.Node1, 1<<20)
	r.must(r.attach(id, r.Node1))
	r.Node1.Kill()
	_, err := r.API.CoreV1().Nodes().Update(t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "node1"},
		Spec:       corev1.NodeSpec{Taints: []corev1.Taint{{Key: corev1.TaintNodeOutOfService}}},
	}, metav1.UpdateOptions{})
	r.must(err)
	r.restartRouter()

	r.must(r.detach(id, r.Node1))
	r.wantError(r.attach(id, r.Node2), codes.Unavailable, "node1")
	r.wantError(r.delete(id), codes.Unavailable, "")
	r.Node1.Start()
	r.wantData(id, r.Node2, data)
}

func TestDeletedNodeClearsUpWhenItReturns(t *testing.T) {
	r := newRig(t)
	id := r.create(volumeOn(r.Node1, "data", ""))
	snapshot := r.snapshot(id)
	r.must(r.attach(id, r.Node1))
	r.Node1.Kill()
	r.must(r.API.CoreV1().Nodes().Delete(t.Context(), "node1", metav1.DeleteOptions{}))
	r.restartRouter()
	r.StartSweeping()

	r.must(r.detach(id, r.Node1))
	for range 2 {
		r.must(r.delete(id))
		r.must(r.deleteSnapshot(snapshot))
	}
	r.Node1.Start()
	r.AwaitNothingLeft()
}

func TestRetriesOfACreateReachOneNode(t *testing.T) {
	r := newRig(t)
	const rules = "quota-exceeded times=3"
	for _, node := range []*routertest.Node{r.Node1, r.Node2, r.Node2} {
		_, err := r.CreateVolume(t.Context(), volumeOn(node, "data", rules))
		r.wantError(err, codes.ResourceExhausted, "")
	}
	r.create(volumeOn(r.Node2, "data", rules))
}

func TestFullNodeTurnsAwayMovesAndLetsGoOfNewVolumes(t *testing.T) {
	r := newRig(t)
	r.Node2.Kill()
	r.must(unix.Mount("small", r.Node2.DataDir, "tmpfs", 0, "size=10m"))
	t.Cleanup(func() { r.Node2.Kill(); r.must(unix.Unmount(r.Node2.DataDir, 0)) })
	r.Node2.Start()
	id := r.create(volumeOn(r.Node1, "large", ""))
	data := r.fill(id, r.Node1, 12<<20)
	r.wantError(r.attach(id, r.Node2), codes.ResourceExhausted, "node2 is too full")
	r.wantData(id, r.Node1, data)

	var disk unix.Statfs_t
	r.must(unix.Statfs(r.Node2.DataDir, &disk))
	r.must(os.WriteFile(r.Node2.DataDir+"/ballast", make([]byte, int64(disk.Bavail)*disk.Bsize-512<<10), 0o600))
	_, err := r.CreateVolume(t.Context(), volumeOn(r.Node2, "new", ""))
	r.wantError(err, codes.ResourceExhausted, "node2 is too full")
	if owner := r.awaitOneCopy(r.create(volumeOn(r.Node1, "new", ""))); owner != r.Node1 {
		t.Error("the volume stayed with the full node")
	}
}

func TestOnlyCreationsThatNothingWantsAreDeleted(t *testing.T) {
	r := newRig(t)
	r.addObject("PersistentVolumeClaim", "test", "waiting", "waiting")
	r.addObject("PersistentVolumeClaim", "test", "recreated", "another")
	r.addObject("PersistentVolume", "", "pvc-bound", "")
	const failing = "error rpc=CreateVolume when=after, error rpc=DeleteVolume"
	for claim, rules := range map[string]string{"waiting": failing, "bound": failing, "retained": "", "recreated": failing, "gone": failing, "refused": "quota-exceeded"} {
		request := volumeOn(r.Node1, "pvc-"+claim, rules)
		request.Parameters["csi.storage.k8s.io/pvc/namespace"], request.Parameters["csi.storage.k8s.io/pvc/name"] = "test", claim
		if _, err := r.CreateVolume(t.Context(), request); (err == nil) != (rules == "") {
			t.Fatalf("creating %s: %v", claim, err)
		}
	}
	r.StartSweeping()
	testenv.Eventually(t, "three volumes to be left", func() bool {
		records, err := r.API.CoreV1().ConfigMaps(names.Namespace).List(t.Context(), metav1.ListOptions{})
		return err == nil && len(records.Items) == 3 && len(r.Node1.Files()) == 6
	})
	for _, kept := range []string{"waiting", "bound", "retained"} {
		r.awaitOneCopy(string(storage.IDFor("pvc-" + kept)))
	}
}
