package install

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/faultcsi/faultcsi/internal/parameters"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// What install changes about other classes is noted on the classes themselves, so that
// uninstall can put it back whatever has become of the driver's namespace.
const (
	// nameNote holds the name under which install made a class. A renamed copy is its user's, and has the wrong one.
	nameNote = "faultcsi.io/installed-as"
	// replacesNote holds, on a stand-in, the class that it replaced.
	replacesNote = "faultcsi.io/replaces"
	// wasDefaultNote holds the mark that was taken from the cluster's default class.
	wasDefaultNote = "faultcsi.io/was-default"
)

const (
	storageClassKind = "StorageClass"
	defaultMark      = "storageclass.kubernetes.io/is-default-class"
	betaDefaultMark  = "storageclass.beta.kubernetes.io/is-default-class"
)

// isInstalled tells install's own objects from those of the same name that someone else made.
func isInstalled(object metav1.Object) bool {
	return object.GetLabels()["app.kubernetes.io/name"] == "faultcsi"
}

// isInstalledClass also knows the manifests' classes, which have no note if kustomize made them.
func isInstalledClass(class *storagev1.StorageClass) bool {
	return isInstalled(class) && class.Provisioner == faults.DriverName &&
		(class.Annotations[nameNote] == class.Name || baseObjects().find(storageClassKind, class.Name) != nil)
}

var baseObjects = sync.OnceValue(func() Objects {
	objects, _ := Render(BaseDir, func(text string) string { return text }) // Manifests has reported any error by now.
	return objects
})

// defaultMarks returns the annotations that make a class the default.
func defaultMarks(class *storagev1.StorageClass) map[string]string {
	marks := maps.Clone(class.Annotations)
	maps.DeleteFunc(marks, func(key, value string) bool { return key != defaultMark && key != betaDefaultMark || value != "true" })
	return marks
}

// classChange takes a class from what the cluster has, which may be nil, to what is wanted.
type classChange struct{ present, wanted *storagev1.StorageClass }

// planClasses changes nothing, so that a refusal comes before any work.
func (i *Installer) planClasses(ctx context.Context, objects Objects, options Options) ([]classChange, error) {
	list, err := i.kube.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	var changes []classChange
	for _, object := range objects {
		if object.GetKind() != storageClassKind {
			continue
		}
		change := classChange{wanted: &storagev1.StorageClass{}}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, change.wanted); err != nil {
			return nil, err
		}
		metav1.SetMetaDataAnnotation(&change.wanted.ObjectMeta, nameNote, change.wanted.Name)
		if at := slices.IndexFunc(list.Items, func(c storagev1.StorageClass) bool { return c.Name == object.GetName() }); at >= 0 {
			change.present = &list.Items[at]
			if err := change.carryOver(options.ReplaceClass); err != nil {
				return nil, err
			}
		}
		changes = append(changes, change)
	}
	return changes, nil
}

// carryOver gives the wanted class what must not be lost of the present one.
func (c classChange) carryOver(mayReplace bool) error {
	annotations := defaultMarks(c.present)
	if isInstalledClass(c.present) {
		annotations = c.present.Annotations
	}
	for key, value := range annotations {
		if !metav1.HasAnnotation(c.wanted.ObjectMeta, key) {
			metav1.SetMetaDataAnnotation(&c.wanted.ObjectMeta, key, value)
		}
	}
	if !isInstalledClass(c.present) {
		if !mayReplace {
			return fmt.Errorf("the cluster has a class %s already, of %s\n"+
				"With --replace-class, its new volumes are faultcsi's until uninstall puts it back", c.present.Name, c.present.Provisioner)
		}
		original := c.present.DeepCopy()
		original.ObjectMeta = metav1.ObjectMeta{Name: original.Name, Labels: original.Labels, Annotations: original.Annotations}
		note, err := json.Marshal(original)
		if err != nil {
			return err
		}
		metav1.SetMetaDataAnnotation(&c.wanted.ObjectMeta, replacesNote, string(note))
	}
	original, err := replacedBy(c.wanted)
	if original == nil {
		return err
	}
	// A stand-in behaves as the original did, in all that a chart may count on.
	c.wanted.ReclaimPolicy, c.wanted.VolumeBindingMode = original.ReclaimPolicy, original.VolumeBindingMode
	c.wanted.AllowedTopologies = original.AllowedTopologies
	if filesystem, err := parameters.Filesystem(original.Parameters); err == nil && filesystem != "" {
		c.wanted.Parameters[parameters.FilesystemKey] = string(filesystem)
	}
	return nil
}

// replacedBy returns the class that a stand-in replaced, or nil.
func replacedBy(class *storagev1.StorageClass) (*storagev1.StorageClass, error) {
	note, replaces := class.Annotations[replacesNote]
	if !replaces {
		return nil, nil
	}
	original := &storagev1.StorageClass{}
	if err := json.Unmarshal([]byte(note), original); err != nil {
		return nil, fmt.Errorf("the annotation %s of class %s is damaged: %w", replacesNote, class.Name, err)
	}
	return original, nil
}

func (i *Installer) applyClass(ctx context.Context, c classChange) error {
	classes := i.kube.StorageV1().StorageClasses()
	switch {
	case c.present == nil:
		_, err := classes.Create(ctx, c.wanted, metav1.CreateOptions{FieldManager: fieldManager})
		return err
	case !isInstalledClass(c.present):
		i.sayf("Replacing the class %s of %s. Its existing volumes stay as they are.", c.present.Name, c.present.Provisioner)
		return i.swapClass(ctx, c.present, c.wanted)
	case !sameImmutableFields(c.present, c.wanted):
		return i.swapClass(ctx, c.present, c.wanted)
	}
	c.wanted.ResourceVersion, c.wanted.UID, c.wanted.Labels = c.present.ResourceVersion, c.present.UID, c.present.Labels
	_, err := classes.Update(ctx, c.wanted, metav1.UpdateOptions{FieldManager: fieldManager})
	return err
}

func sameImmutableFields(a, b *storagev1.StorageClass) bool {
	const usual = corev1.PersistentVolumeReclaimDelete
	return a.Provisioner == b.Provisioner && maps.Equal(a.Parameters, b.Parameters) &&
		ptr.Deref(a.ReclaimPolicy, usual) == ptr.Deref(b.ReclaimPolicy, usual) && equality.Semantic.DeepEqual(a.VolumeBindingMode, b.VolumeBindingMode)
}

// swapClass deletes a class and creates another of its name, since most of a class cannot be changed.
// Once begun it goes on through Ctrl-C, and if the new class is refused it brings the old one back.
func (i *Installer) swapClass(ctx context.Context, old, replacement *storagev1.StorageClass) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	classes := i.kube.StorageV1().StorageClasses()
	text, _ := json.Marshal(old) // It came from JSON.
	if err := classes.Delete(ctx, old.Name, *metav1.NewPreconditionDeleteOptions(string(old.UID))); err != nil {
		// The class may have gone all the same, and only the answer been lost.
		if _, getErr := classes.Get(ctx, old.Name, metav1.GetOptions{}); !apierrors.IsNotFound(getErr) {
			return fmt.Errorf("%w\nIf the class has gone, it was: %s", err, text)
		}
	}
	_, err := classes.Create(ctx, replacement, metav1.CreateOptions{FieldManager: fieldManager})
	if err == nil {
		return nil
	}
	old = old.DeepCopy()
	old.ResourceVersion, old.UID = "", ""
	if _, undoErr := classes.Create(ctx, old, metav1.CreateOptions{}); undoErr != nil {
		return errors.Join(err, fmt.Errorf("the class could not be put back either: %w\nIt was: %s", undoErr, text))
	}
	return err
}

// leaveOneDefault takes the default mark from every class but one.
func (i *Installer) leaveOneDefault(ctx context.Context, name string) error {
	list, err := i.kube.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, class := range list.Items {
		marks := defaultMarks(&class)
		if class.Name == name || len(marks) == 0 {
			continue
		}
		changes := map[string]*string{}
		for mark := range marks {
			changes[mark] = new("false")
		}
		if !isInstalledClass(&class) {
			note, _ := json.Marshal(marks) // Strings always encode.
			changes[wasDefaultNote] = new(string(note))
		}
		if err := i.annotateClass(ctx, class.Name, changes); err != nil {
			return err
		}
		i.sayf("The class %s is no longer the default.", class.Name)
	}
	i.sayf("The class %s is the default.", name)
	return nil
}

// annotateClass sets annotations, and removes those that are nil.
func (i *Installer) annotateClass(ctx context.Context, name string, changes map[string]*string) error {
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": changes}})
	if err == nil {
		_, err = i.kube.StorageV1().StorageClasses().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
	}
	return err
}

// restoreClasses deletes the classes that install made, and puts back what it changed about the others.
func (i *Installer) restoreClasses(ctx context.Context) error {
	list, err := i.kube.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, class := range list.Items {
		if err := i.restoreClass(ctx, &class); err != nil {
			return fmt.Errorf("restore the class %s: %w", class.Name, err)
		}
	}
	return nil
}

func (i *Installer) restoreClass(ctx context.Context, class *storagev1.StorageClass) error {
	if isInstalledClass(class) {
		original, err := replacedBy(class)
		if err != nil {
			return err
		}
		if original == nil {
			return ignoreNotFound(i.kube.StorageV1().StorageClasses().Delete(ctx, class.Name, metav1.DeleteOptions{}))
		}
		if err := i.swapClass(ctx, class, original); err != nil {
			return err
		}
		i.sayf("Put back the class %s of %s.", original.Name, original.Provisioner)
		class = original // It may have lost its default mark before it was replaced.
	}
	note, wasDefault := class.Annotations[wasDefaultNote]
	if !wasDefault {
		return nil
	}
	changes := map[string]*string{wasDefaultNote: nil}
	if err := json.Unmarshal([]byte(note), &changes); err != nil {
		return fmt.Errorf("its annotation %s is damaged: %w", wasDefaultNote, err)
	}
	i.sayf("The class %s is the default again.", class.Name)
	return i.annotateClass(ctx, class.Name, changes)
}
