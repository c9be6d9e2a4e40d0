package faulttest

import (
	"slices"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// filter picks rules. A nil filter picks them all, and invalid text too.
type filter func(faults.Rule) bool

func (f filter) picks(rule faults.Rule) bool { return f == nil || f(rule) }

// picksText is for a rule as a status gives it.
func (f filter) picksText(text string) bool {
	rule, err := faults.ParseStored(text)
	return f == nil || err == nil && f(rule)
}

// named picks the rules of some faults, or with no names all rules.
func named(faultNames ...string) (filter, error) {
	if len(faultNames) == 0 {
		return nil, nil
	}
	picked := map[*faults.Fault]bool{}
	for _, name := range faultNames {
		fault, err := faults.Lookup(name)
		if err != nil {
			return nil, err
		}
		picked[fault] = true
	}
	return func(rule faults.Rule) bool { return picked[rule.Fault] }, nil
}

// among picks the given rules, however they are spelt.
func among(rules []faults.Rule) filter {
	texts := map[string]bool{}
	for _, rule := range rules {
		texts[rule.String()] = true
	}
	return func(rule faults.Rule) bool { return texts[rule.String()] }
}

func hasFault(rules []faults.Rule, fault *faults.Fault) bool {
	return slices.ContainsFunc(rules, func(rule faults.Rule) bool { return rule.Fault == fault })
}

func withoutSources(sourced []faults.SourcedRule) []faults.Rule {
	rules := make([]faults.Rule, len(sourced))
	for i, rule := range sourced {
		rules[i] = rule.Rule
	}
	return rules
}

// findRule returns the status of a rule that is set.
func findRule(status faults.Status, rule faults.Rule) (faults.RuleStatus, bool) {
	text := rule.String()
	i := slices.IndexFunc(status.Rules, func(r faults.RuleStatus) bool { return r.Rule == text && !r.Removed })
	if i < 0 {
		return faults.RuleStatus{}, false
	}
	return status.Rules[i], true
}
