package router

import (
	"os"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/faultcsi/faultcsi/internal/cluster/peer"
	"github.com/faultcsi/faultcsi/internal/storage"
)

// The first release's own code wrote the fixture.
func TestReleasedRecordsOpenAndAreStoredAlike(t *testing.T) {
	a, b, group := storage.IDFor("a"), storage.IDFor("b"), storage.GroupIDFor("g")
	want := []record{
		{ID: string(a), Kind: peer.Volume, Phase: ready, Node: "node2", Epoch: 3, DetachDeferred: true},
		{ID: string(b), Kind: peer.Volume, Phase: pending, Node: "node1", Requester: requester{claims, "shop", "data", "pvc-1"}},
		{ID: string(storage.SnapshotIDFor("s")), Kind: peer.Snapshot, Phase: deleted, Node: "node1", Source: a},
		{ID: string(group), Kind: peer.Group, Phase: ready, Epoch: 1, Parts: map[string][]storage.ID{"node1": {b}, "node2": {a}}},
	}
	fixture, err := os.ReadFile("testdata/released-records.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var stored []*corev1.ConfigMap
	if err := yaml.UnmarshalStrict(fixture, &stored); err != nil || len(stored) != len(want) {
		t.Fatalf("read %d records: %v", len(stored), err)
	}
	for i, configMap := range stored {
		if got, err := decode(configMap); err != nil || !reflect.DeepEqual(got, want[i]) {
			t.Errorf("read %+v, want %+v: %v", got, want[i], err)
		}
		if got, err := encode(want[i]); err != nil || !reflect.DeepEqual(got, configMap) {
			t.Errorf("wrote %v, want %v: %v", got, configMap, err)
		}
	}
}
