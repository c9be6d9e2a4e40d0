package explore

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Choice is the faults that a user has asked for.
type Choice struct {
	faults []*faults.Fault
	// named faults were asked for by name. A glob is no leave to destroy data.
	named []*faults.Fault
}

// Choose picks the faults that match a name or glob of only, or all if it is empty, and none of except.
func Choose(only, except []string) (Choice, error) {
	chosen, named, onlyErr := match(only)
	unwanted, _, exceptErr := match(except)
	if err := errors.Join(onlyErr, exceptErr); err != nil {
		return Choice{}, err
	}
	kept := slices.DeleteFunc(faults.All(), func(fault *faults.Fault) bool {
		return len(only) > 0 && !slices.Contains(chosen, fault) || slices.Contains(unwanted, fault)
	})
	if len(kept) == 0 {
		return Choice{}, errors.New("no fault is left to try")
	}
	return Choice{kept, named}, nil
}

func match(patterns []string) (matched, named []*faults.Fault, _ error) {
	for pattern := range strings.FieldsSeq(strings.ReplaceAll(strings.Join(patterns, " "), ",", " ")) {
		if strings.Contains(pattern, "=") {
			return nil, nil, fmt.Errorf(`%.64q is an option, and this takes only names of faults: to choose a rule's options, write a scenario for "faultcsi run"`, pattern)
		}
		if !strings.ContainsAny(pattern, "*?[") {
			fault, err := faults.Lookup(pattern)
			if err != nil {
				return nil, nil, err
			}
			matched, named = append(matched, fault), append(named, fault)
			continue
		}
		found := slices.DeleteFunc(faults.All(), func(fault *faults.Fault) bool {
			matches, _ := path.Match(strings.ReplaceAll(strings.ToLower(pattern), "_", "-"), fault.Name)
			return !matches
		})
		if len(found) == 0 {
			return nil, nil, fmt.Errorf(`%.64q matches no fault: "faultcsi faults" lists them`, pattern)
		}
		matched = append(matched, found...)
	}
	return matched, named, nil
}
