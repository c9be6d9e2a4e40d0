package faulttest

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// A test that strikes again and again, each time with a new id=, would fill the
// annotation with finished rules. Inject drops those when it needs the room. Wait adds
// up a fault's firings, so a comment keeps their counts, and goes when the text does.

const tallyFormat = "\n# finished %s rules fired %d times"

var tallyLine = regexp.MustCompile(`(?m)^# finished ([a-z-]+) rules fired (\d+) times$`)

// tally has the firings of the rules that were dropped, by fault.
type tally map[*faults.Fault]int64

func tallyIn(text string) tally {
	counts := tally{}
	for _, match := range tallyLine.FindAllStringSubmatch(text, -1) {
		fault, faultErr := faults.Lookup(match[1])
		fired, countErr := strconv.ParseInt(match[2], 10, 64)
		if faultErr == nil && countErr == nil {
			counts[fault] += fired
		}
	}
	return counts
}

// String returns the lines that follow the rules.
func (t tally) String() string {
	var text strings.Builder
	for _, fault := range faults.All() {
		if t[fault] > 0 {
			fmt.Fprintf(&text, tallyFormat, fault.Name, t[fault])
		}
	}
	return text.String()
}

// dropFinished takes out of valid text the rules that are done on every volume that has them.
func dropFinished(text string, chains []*chain) (shorter string, dropped []faults.Rule) {
	list, _ := faults.ParseList(text)
	counts := tallyIn(text)
	for _, rule := range list.Rules {
		if fired, done := finished(rule, chains); done {
			dropped = append(dropped, rule)
			counts[rule.Fault] += fired
		}
	}
	list = list.Without(among(dropped))
	if list.String() == faults.None {
		return counts.String(), dropped // the new rules cannot stand beside that word
	}
	return list.String() + counts.String(), dropped
}

func finished(rule faults.Rule, chains []*chain) (fired int64, done bool) {
	for _, ch := range chains {
		status, _ := ch.status()
		found, listed := findRule(status, rule)
		fired += found.Fired
		if listed && found.State != faults.Done && (ch.claim == nil || ch.isNamedBy(rule)) {
			return 0, false
		}
	}
	return fired, fired > 0
}
