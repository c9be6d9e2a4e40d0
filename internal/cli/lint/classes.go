package lint

import (
	"errors"

	"go.yaml.in/yaml/v3"

	"github.com/faultcsi/faultcsi/internal/parameters"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// driverFields has, for each kind of class, the field that names its driver.
var driverFields = map[parameters.Class]string{
	parameters.StorageClass:       "provisioner",
	parameters.AttributesClass:    "driverName",
	parameters.SnapshotClass:      "driver",
	parameters.GroupSnapshotClass: "driver",
}

// checkClass judges the parameters of one of the driver's classes, as the driver will.
// It reports whether it found a problem. Any other mapping has none.
func (c *checker) checkClass(at place, mapping *yaml.Node) bool {
	class := parameters.Class(at.kind())
	field, isClass := driverFields[class]
	if !isClass || at.path != "parameters" || text(at.object, field) != faults.DriverName {
		return false
	}
	values, lines := map[string]string{}, map[string]int{}
	for _, e := range entries(mapping) {
		values[e.key.Value], lines[e.key.Value] = e.value.Value, e.key.Line
	}
	problem, found := errors.AsType[*parameters.Error](parameters.Check(class, values))
	if found {
		c.findings = append(c.findings, Finding{File: c.file, Line: lines[problem.Key], Object: at.objectName(), Problem: problem.Error()})
	}
	return found
}
