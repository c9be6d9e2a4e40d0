package faults

import (
	"fmt"
	"slices"
	"strings"
)

// The word inherit and its options.
const (
	inheritWord = "inherit"
	exceptWord  = "except"
	healedWord  = "healed"
)

// Inherit is the word that stands for the rules of the next weaker source.
type Inherit struct {
	// At is how many of the List's own rules come before it.
	At int
	// Except has the faults whose rules a user leaves out.
	Except []*Fault
	// Healed has those that a client's Heal leaves out. The driver treats both alike,
	// but a client drops a fault from this list once no weaker source has it.
	Healed []*Fault
}

// LeavesOut reports whether a fault's rules are not inherited.
func (i *Inherit) LeavesOut(fault *Fault) bool {
	return slices.Contains(i.Except, fault) || slices.Contains(i.Healed, fault)
}

// String returns the canonical text.
func (i *Inherit) String() string {
	return inheritWord + faultsOption(exceptWord, i.Except) + faultsOption(healedWord, i.Healed)
}

func faultsOption(option string, list []*Fault) string {
	if len(list) == 0 {
		return ""
	}
	names := make([]string, len(list))
	for i, fault := range list {
		names[i] = fault.Name
	}
	return " " + option + "=" + strings.Join(names, ",")
}

// option returns the list that an option fills.
func (i *Inherit) option(name string) (*[]*Fault, error) {
	switch fold(name) {
	case exceptWord:
		return &i.Except, nil
	case healedWord:
		return &i.Healed, nil
	}
	return nil, fmt.Errorf("%s: %w", inheritWord, unknown("option", name, []string{exceptWord, healedWord}))
}

func addFaults(list *[]*Fault, names string) error {
	for name := range strings.FieldsFuncSeq(names, isSeparator) {
		fault, err := Lookup(name)
		if err != nil {
			return fmt.Errorf("%s: %w", inheritWord, err)
		}
		if !slices.Contains(*list, fault) {
			*list = append(*list, fault)
		}
	}
	return nil
}
