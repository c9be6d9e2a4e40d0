package faulttest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// removal says which rules to take away.
type removal struct {
	which filter
	// inherited takes away inherited rules too, by naming their faults in healed=.
	inherited bool
}

// from plans the removal for every object of one kind.
func (rm removal) from(kind faults.Source) plan {
	return func(chains []*chain) (edits []edit, err error) {
		for _, ch := range chains {
			o, found := ch.objects()[kind]
			// A namespace is in the chain of each of its claims, but must be written once.
			if !found || kind == faults.FromNamespace && ch.claim != nil {
				continue
			}
			annotations, err := rm.plan(ch, o)
			if err != nil {
				return nil, err
			}
			if len(annotations) > 0 {
				edits = append(edits, edit{o, annotations})
			}
		}
		return edits, nil
	}
}

// forgetHealed drops from each claim's healed= the faults that it no longer inherits.
func forgetHealed(chains []*chain) ([]edit, error) {
	healed := slices.DeleteFunc(slices.Clone(chains), func(ch *chain) bool {
		list, _ := ch.settings()[faults.FromClaim].Parse()
		return list.Inherit == nil || len(list.Inherit.Healed) == 0
	})
	return removal{which: among(nil)}.from(faults.FromClaim)(healed)
}

// plan returns the annotations to change on one object.
func (rm removal) plan(ch *chain, o object) (map[string]*string, error) {
	setting, set := o.setting()
	// A volume that has a claim inherits from it, and is healed there.
	if !set && (ch.checkOurs() != nil || o.Kind == faults.FromVolume && !ch.released()) {
		return nil, nil
	}
	if !set {
		setting.Text = new(faults.Inherit).String() // which means the same
	}
	// The rules that were written on a deleted claim live on as ones that its volume inherits.
	rm.inherited = rm.inherited || ch.released()
	old, invalid := setting.Parse()
	weaker := ch.weakerThan(o)
	inheritsInvalid := old.Inherit != nil && rm.inherited && weaker.invalid
	if rm.which != nil && (invalid != nil || inheritsInvalid) {
		return nil, fmt.Errorf("the rules of %s are invalid, so one cannot be picked out: heal them all", o)
	}

	list := old.Without(rm.which.picks)
	switch {
	case inheritsInvalid, rm.which == nil && ch.released() && (len(weaker.rules) > 0 || ch.statusInTransit()):
		list = faults.List{} // Only none is sure to hide what we cannot read.
	case list.Inherit != nil:
		rm.leaveOut(list.Inherit, weaker)
	case len(list.Rules) == 0 && (invalid != nil || len(old.Rules) > 0) && weaker.complete:
		// The override is empty now. What it hid must stay hidden, but later rules need not be.
		list.Inherit = &faults.Inherit{}
		removal{inherited: true}.leaveOut(list.Inherit, weaker)
	}
	counts := tallyIn(setting.Text)
	before := old.String() + counts.String()
	maps.DeleteFunc(counts, func(fault *faults.Fault, _ int64) bool { return !hasFault(list.Rules, fault) })
	text := list.String() + counts.String()
	if text == before && invalid == nil {
		return nil, nil
	}

	annotations := map[string]*string{faults.RulesKey: &text}
	if text == new(faults.Inherit).String() {
		annotations[faults.RulesKey] = nil
	}
	for key := range o.meta.Annotations {
		if faults.CheckKey(key) != nil {
			annotations[key] = nil
		}
	}
	return annotations, nil
}

// leaveOut brings healed= up to date.
func (rm removal) leaveOut(inherit *faults.Inherit, weaker inheritance) {
	if weaker.complete {
		inherit.Healed = slices.DeleteFunc(inherit.Healed, func(fault *faults.Fault) bool { return !hasFault(weaker.rules, fault) })
	}
	for _, rule := range weaker.rules {
		if rm.inherited && rm.which.picks(rule) && !inherit.LeavesOut(rule.Fault) {
			inherit.Healed = append(inherit.Healed, rule.Fault)
		}
	}
}

// inheritance is what the sources that are weaker than an object have for it.
type inheritance struct {
	rules   []faults.Rule
	invalid bool
	// complete is false if there may be other rules, which we cannot read.
	complete bool
}

func (ch *chain) weakerThan(o object) inheritance {
	below := ch.settings().Below(o.Kind)
	resolution := faults.Resolve(below)
	weaker := inheritance{rules: withoutSources(resolution.Rules), invalid: resolution.Err != nil}
	weaker.complete = !weaker.invalid && ch.seesAllBelow(o.Kind)
	if o.Kind == faults.FromClaim {
		// The Namespace may hide the class's rules, which its healing would then uncover.
		weaker.rules = append(weaker.rules, withoutSources(faults.Resolve(below.Below(faults.FromNamespace)).Rules)...)
	}
	if o.Target != ch.home().Target || ch.seesAllBelow(o.Kind) {
		return weaker
	}
	// What comes from sources that we cannot read shows in the status.
	status, _ := ch.status()
	weaker.invalid = weaker.invalid || status.Error != "" && ch.answered()
	for _, listed := range status.Rules {
		source := cmp.Or(listed.Source, status.Source)
		rule, err := faults.ParseStored(listed.Rule)
		if err == nil && !listed.Removed && source.WeakerThan(o.Kind) && !ch.sees(source) {
			weaker.rules = append(weaker.rules, rule)
		}
	}
	return weaker
}
