package router_test

import (
	"maps"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/faultcsi/faultcsi/internal/names"
)

type segments = map[string]string

func zone(name string) segments { return segments{corev1.LabelTopologyZone: name} }

// requestOfClass is the provisioner's request for a new claim, whose class allows these zones, or any place.
func (r *rig) requestOfClass(name string, zones []string, places ...segments) *csi.CreateVolumeRequest {
	class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name}}
	if zones != nil {
		class.AllowedTopologies = []corev1.TopologySelectorTerm{{
			MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: corev1.LabelTopologyZone, Values: zones}},
		}}
	}
	r.must(r.API.Tracker().Add(class))
	r.must(r.API.Tracker().Add(&corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "test", Name: name}, Spec: corev1.PersistentVolumeClaimSpec{StorageClassName: &name},
	}))
	r.addObject("PersistentVolumeClaim", "test", name, name)
	request := volumeOn(nil, name, "")
	request.Parameters[names.ClaimNamespaceKey], request.Parameters[names.ClaimKey] = "test", name
	request.AccessibilityRequirements = &csi.TopologyRequirement{}
	for _, place := range places {
		request.AccessibilityRequirements.Preferred = append(request.AccessibilityRequirements.Preferred, &csi.Topology{Segments: place})
	}
	return request
}

func TestVolumesOfZonalClassesStayInOneZone(t *testing.T) {
	r := newRig(t)
	zoned, plain := r.Node2, r.Node1
	inZone := segments{names.TopologyKey: zoned.Name, corev1.LabelTopologyZone: "a"}
	_, err := r.API.CoreV1().Nodes().Update(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: zoned.Name, Labels: inZone}}, metav1.UpdateOptions{})
	r.must(err)
	r.restartRouter()

	clone := r.requestOfClass("clone", []string{"a", "empty"}, zone("empty"), zone("a"))
	clone.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{
		Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: r.create(volumeOn(plain, "source", ""))},
	}}
	for _, c := range []struct {
		request *csi.CreateVolumeRequest
		want    segments
	}{
		{r.requestOfClass("scheduled", []string{"a", "b"}, inZone), zone("a")},
		{r.requestOfClass("immediate", []string{"a", "empty"}, zone("empty"), zone("a")), zone("a")},
		{clone, zone("a")},
		{r.requestOfClass("anywhere", nil, inZone), nil},
	} {
		response, err := r.CreateVolume(t.Context(), c.request)
		r.must(err)
		got := response.GetVolume().GetAccessibleTopology()
		if len(got) != min(len(c.want), 1) || len(got) == 1 && !maps.Equal(got[0].GetSegments(), c.want) {
			t.Errorf("%s is accessible from %v, want %v", c.request.GetName(), got, c.want)
		}
	}
	_, err = r.CreateVolume(t.Context(), r.requestOfClass("nowhere", []string{"empty"}, zone("empty")))
	r.wantError(err, codes.ResourceExhausted, "topology.kubernetes.io/zone=empty")
}
