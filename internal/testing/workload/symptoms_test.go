package workload

import (
	"testing"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

func TestEveryFaultHasASymptomAndAWayToProvokeIt(t *testing.T) {
	for _, fault := range faults.All() {
		if symptoms[fault.Name].sign == nil {
			t.Errorf("%s needs a row in symptoms.go", fault.Name)
		}
		if _, known := provocations[fault.Provoked]; !known {
			t.Errorf("provoke.go does not say what to do for %s, which takes %s", fault.Name, fault.Provoked)
		}
	}
	for name := range symptoms {
		if _, err := faults.Lookup(name); err != nil {
			t.Error(err)
		}
	}
}
