// Package parameters judges the parameters of storage, attributes and snapshot
// classes, for the driver and for `faultcsi lint` alike.
//
// The driver stands in for others, so a class may keep the parameters that were
// written for them. Only a key that was evidently meant for this driver, and would
// otherwise be ignored in silence, is refused; attributes.go has the one exception.
package parameters

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Class is the kind of object that parameters are written on.
type Class string

// The kinds of class.
const (
	StorageClass       Class = "StorageClass"
	AttributesClass    Class = "VolumeAttributesClass"
	SnapshotClass      Class = "VolumeSnapshotClass"
	GroupSnapshotClass Class = "VolumeGroupSnapshotClass"
)

// VolumeKeys are the parameters that the driver reads for a volume. It reads none for a snapshot.
var VolumeKeys = []string{faults.RulesKey, faults.FileLayerKey, faults.DiskLayerKey}

// Error is what is wrong with one parameter.
type Error struct {
	Key     string
	Problem string
}

func (e *Error) Error() string { return fmt.Sprintf("parameter %.64q: %s", e.Key, e.Problem) }

// Check returns the first reason why a class with these parameters cannot work, as an *Error.
// The text of the rules is for pkg/faults to judge.
func Check(class Class, parameters map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		if problem := judge(class, key, parameters[key]); problem != "" {
			return &Error{key, problem}
		}
	}
	if class != StorageClass {
		return nil
	}
	_, err := Filesystem(parameters)
	return err
}

// judge returns what is wrong with one parameter, or "".
func judge(class Class, key, value string) string {
	if name, reserved := strings.CutPrefix(key, names.ParameterPrefix); reserved {
		return judgeReserved(name)
	}
	meant := nearestOwnKey(key)
	if meant == "" && !strings.HasPrefix(fold(key), "faultcsi") {
		if class == AttributesClass && !isDiskAttribute(key) {
			return "it names nothing that can change about a disk, as iops, throughput and type do: remove it"
		}
		return ""
	}
	switch {
	case class == SnapshotClass || class == GroupSnapshotClass:
		return fmt.Sprintf("a %s takes no parameter of faultcsi's: set rules on the claim, or in its StorageClass", class)
	case meant == "":
		return "faultcsi's own parameters are " + strings.Join(VolumeKeys, ", ")
	case meant != key:
		return fmt.Sprintf("did you mean %q?", meant)
	case key != faults.RulesKey:
		if _, err := faults.ParseLayerParameter(value); err != nil {
			return err.Error()
		}
	}
	return ""
}

// judgeReserved judges a key that the sidecars act on themselves, before any call to the driver.
func judgeReserved(name string) string {
	// Kubelet reads the Secrets of the node's calls, and has the right to.
	if strings.HasSuffix(name, "secret-name") && !strings.HasPrefix(name, "node-") {
		return "faultcsi needs no Secret, and its sidecars may not read one: remove the parameter and its namespace"
	}
	if fold(name) == "fstype" && name != "fstype" {
		return fmt.Sprintf("did you mean %q?", FilesystemKey)
	}
	return ""
}

// nearestOwnKey returns the driver's key that key is, or nearly is, or "".
func nearestOwnKey(key string) string {
	const mostEdits = 3
	folded := fold(key)
	edits := func(own string) int {
		if _, bare, _ := strings.Cut(own, "/"); folded == fold(bare) {
			return 0
		}
		return levenshtein.ComputeDistance(fmt.Sprintf("%.64s", folded), fold(own))
	}
	if nearest := slices.MinFunc(VolumeKeys, func(a, b string) int { return edits(a) - edits(b) }); edits(nearest) <= mostEdits {
		return nearest
	}
	if faults.CheckKey(key) != nil {
		return faults.RulesKey
	}
	return ""
}

var wordJoiners = strings.NewReplacer("-", "", "_", "")

// fold drops letter case, and how the words of a name are joined.
func fold(name string) string { return wordJoiners.Replace(strings.ToLower(strings.TrimSpace(name))) }
