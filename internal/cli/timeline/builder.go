package timeline

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// builder turns sightings of objects into a Timeline. It reads no clock and no cluster.
type builder struct {
	Timeline

	// windows, stretches and folded hold the indexes of the entries of Faults, Readiness
	// and Events that a later sighting may still change.
	windows   map[ruleOn]int
	stretches map[types.UID]int
	folded    map[types.UID]int

	// What has been counted already, so that only an increase is news.
	restarts    map[containerOf]int32
	occurrences map[types.UID]int32
	done        map[ruleOn]bool
	// claims has the claim of each volume, by the volume's name.
	claims map[string]string
}

func newBuilder(namespace string, start time.Time) *builder {
	return &builder{
		Timeline: Timeline{Namespace: namespace, Start: start},
		windows:  map[ruleOn]int{}, stretches: map[types.UID]int{}, folded: map[types.UID]int{},
		restarts: map[containerOf]int32{}, occurrences: map[types.UID]int32{}, done: map[ruleOn]bool{},
		claims: map[string]string{},
	}
}

func (b *builder) check(began, ended time.Time, err error) {
	result := Check{Start: began, End: ended, Runs: 1, Passed: err == nil}
	if err != nil {
		result.Output = err.Error()
	}
	if n := len(b.Checks); n > 0 && b.Checks[n-1].Passed == result.Passed && b.Checks[n-1].Output == result.Output {
		b.Checks[n-1].End = ended
		b.Checks[n-1].Runs++
		return
	}
	b.Checks = append(b.Checks, result)
}

func (b *builder) missing(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(b.Missing, note) {
		b.Missing = append(b.Missing, note)
	}
}

// finish drops what was over before the start, and puts the rest in order.
func (b *builder) finish() *Timeline {
	for _, i := range b.stretches {
		b.Readiness[i].End = b.End
	}
	early := func(t time.Time) bool { return !t.IsZero() && t.Before(b.Start) }
	b.Faults = slices.DeleteFunc(b.Faults, func(f Fault) bool { return early(f.Ended) || isDormant(f.Rule) })
	b.Readiness = slices.DeleteFunc(b.Readiness, func(r Readiness) bool { return early(r.End) })
	b.Restarts = slices.DeleteFunc(b.Restarts, func(r Restart) bool { return early(r.Time) })
	b.Events = slices.DeleteFunc(b.Events, func(e Event) bool { return early(e.Last) })
	b.Calls = slices.DeleteFunc(b.Calls, func(c Call) bool { return early(c.Start.Add(c.Duration)) })

	sortByTime(b.Faults, func(f Fault) time.Time { return f.Set })
	sortByTime(b.Readiness, func(r Readiness) time.Time { return r.Start })
	sortByTime(b.Restarts, func(r Restart) time.Time { return r.Time })
	sortByTime(b.Events, func(e Event) time.Time { return e.Time })
	sortByTime(b.Calls, func(c Call) time.Time { return c.Start })
	return new(b.Timeline) // a copy, so that the maps can be freed
}

func sortByTime[T any](list []T, when func(T) time.Time) {
	slices.SortStableFunc(list, func(a, b T) int { return when(a).Compare(when(b)) })
}
