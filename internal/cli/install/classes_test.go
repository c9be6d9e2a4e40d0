package install

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/faultcsi/faultcsi/internal/parameters"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// classRig is a cluster whose default class is standard, and that has a vendor's gp3.
type classRig struct {
	*Installer
	t   *testing.T
	api *fake.Clientset
}

func newClassRig(t *testing.T) classRig {
	api := fake.NewSimpleClientset(
		&storagev1.StorageClass{
			ObjectMeta:  metav1.ObjectMeta{Name: "standard", Annotations: map[string]string{defaultMark: "true", betaDefaultMark: "true"}},
			Provisioner: "rancher.io/local-path",
		},
		&storagev1.StorageClass{
			ObjectMeta:  metav1.ObjectMeta{Name: "gp3", Labels: map[string]string{"team": "db"}},
			Provisioner: "ebs.csi.aws.com", Parameters: map[string]string{"type": "gp3", "fsType": "xfs"},
			ReclaimPolicy: new(corev1.PersistentVolumeReclaimRetain),
		},
	)
	return classRig{&Installer{kube: api, progress: io.Discard}, t, api}
}

func (r classRig) install(options Options) error {
	return r.applyClasses(r.t.Context(), manifests(r.t, options), options)
}

func (r classRig) classes() map[string]storagev1.StorageClass {
	list, err := r.kube.StorageV1().StorageClasses().List(r.t.Context(), metav1.ListOptions{})
	if err != nil {
		r.t.Fatal(err)
	}
	classes := map[string]storagev1.StorageClass{}
	for _, class := range list.Items {
		classes[class.Name] = class
	}
	return classes
}

func (r classRig) defaults() (names []string) {
	for name, class := range r.classes() {
		if len(defaultMarks(&class)) > 0 {
			names = append(names, name)
		}
	}
	return names
}

func TestUninstallUndoesAnySeriesOfInstalls(t *testing.T) {
	steps := []struct {
		options Options
		// makesDefault is empty if the default must stay.
		makesDefault string
	}{
		{Options{}, ""},
		{Options{DefaultClass: true}, "faultcsi"},
		{Options{DefaultClass: true, Layer: "file"}, "faultcsi-fuse"},
		{Options{DefaultClass: true, Layer: "disk"}, "faultcsi-disk"},
		{Options{Classes: []string{"fast", "gp3"}, ReplaceClass: true, DefaultClass: true}, "fast"},
		{Options{Classes: []string{"gp3", "standard"}, ReplaceClass: true, Layer: "file"}, ""},
		{Options{Classes: []string{"standard"}, ReplaceClass: true, DefaultClass: true}, "standard"},
	}
	for first := range steps {
		for second := range steps {
			r := newClassRig(t)
			before, wantDefault := r.classes(), "standard"
			for _, step := range []int{first, second, first} {
				if steps[step].makesDefault != "" {
					wantDefault = steps[step].makesDefault
				}
				if err := r.install(steps[step].options); err != nil || fmt.Sprint(r.defaults()) != "["+wantDefault+"]" {
					t.Fatalf("steps %d and %d: got %v and the defaults %v, want %s", first, second, err, r.defaults(), wantDefault)
				}
			}
			if err := r.restoreClasses(t.Context()); err != nil || !reflect.DeepEqual(r.classes(), before) {
				t.Errorf("steps %d and %d: got %v and\n%v\nwant\n%v", first, second, err, r.classes(), before)
			}
		}
	}
}

func TestAnotherDriversClassIsReplacedOnlyOnRequest(t *testing.T) {
	r := newClassRig(t)
	before, options := r.classes(), Options{Classes: []string{"new", "gp3"}, Layer: "file"}
	if err := r.install(options); !strings.Contains(fmt.Sprint(err), "--replace-class") || !reflect.DeepEqual(r.classes(), before) {
		t.Fatalf("got %v, and the classes %v", err, r.classes())
	}
	for _, options.ReplaceClass = range []bool{true, false} {
		err := r.install(options)
		gp3 := r.classes()["gp3"]
		want := map[string]string{parameters.FilesystemKey: "xfs", faults.FileLayerKey: "always"}
		if err != nil || gp3.Provisioner != faults.DriverName || !reflect.DeepEqual(gp3.Parameters, want) || *gp3.ReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
			t.Errorf("got %v and %v", err, gp3)
		}
	}
}

func TestARenamedCopyOfAStandInIsItsUsers(t *testing.T) {
	r := newClassRig(t)
	err := r.install(Options{Classes: []string{"gp3"}, ReplaceClass: true})
	mine := r.classes()["gp3"]
	mine.Name = "mine"
	if err = errors.Join(err, r.api.Tracker().Add(&mine), r.restoreClasses(t.Context())); err != nil || !reflect.DeepEqual(r.classes()["mine"], mine) {
		t.Errorf("got %v and %v", err, r.classes())
	}
}

func TestALostAnswerToADeleteLosesNoClass(t *testing.T) {
	r := newClassRig(t)
	r.api.PrependReactor("delete", "storageclasses", func(action clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, errors.Join(errors.New("connection reset"), r.api.Tracker().Delete(action.GetResource(), "", "gp3"))
	})
	if err := r.install(Options{Classes: []string{"gp3"}, ReplaceClass: true}); err != nil || r.classes()["gp3"].Annotations[replacesNote] == "" {
		t.Errorf("got %v and %v", err, r.classes())
	}
}

func TestARefusedStandInLeavesTheOriginal(t *testing.T) {
	r := newClassRig(t)
	before := r.classes()["gp3"]
	r.api.PrependReactor("create", "storageclasses", func(action clienttesting.Action) (bool, runtime.Object, error) {
		class := action.(clienttesting.CreateAction).GetObject().(*storagev1.StorageClass)
		return class.Name == "gp3" && class.Provisioner == faults.DriverName, nil, errors.New("denied by policy")
	})
	err := r.install(Options{Classes: []string{"gp3"}, ReplaceClass: true})
	if !strings.Contains(fmt.Sprint(err), "denied") || !reflect.DeepEqual(r.classes()["gp3"], before) {
		t.Errorf("got %v and %v", err, r.classes()["gp3"])
	}
}
