package report

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/faultcsi/faultcsi/internal/cli/timeline"
)

const (
	trialEntries = 2000
	entryText    = 500
)

// log is a chart in words, for its details and for those who cannot see it.
type log struct {
	Entries []entry
	// Omitted counts the entries that there was no room for.
	Omitted int
}

type entry struct {
	at                 time.Duration
	Style              style
	Lane, Text, Lasted string
}

// At is the time since the start of the timeline.
func (e entry) At() string { return e.at.Round(100 * time.Millisecond).String() }

// newLog keeps about room entries. It drops routine ones first, and then those from the
// middle, since how a trial began and how it ended say most.
func newLog(tl *timeline.Timeline, all lanes, room int) log {
	var entries []entry
	for _, l := range all {
		for _, it := range l.items {
			e := entry{at: max(it.start.Sub(tl.Start), 0), Style: it.style, Lane: strings.TrimSpace(l.kind + " " + l.name), Text: clip(it.text, entryText)}
			if it.end.After(it.start) {
				e.Lasted = Brief(it.end.Sub(it.start))
			}
			entries = append(entries, e)
		}
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Compare(a.at, b.at) })
	total, room := len(entries), min(room, trialEntries)
	if len(entries) > room {
		entries = slices.DeleteFunc(entries, func(e entry) bool { return e.Style.isRoutine() })
	}
	if len(entries) > room {
		entries = slices.Delete(entries, room/2, len(entries)-room/2)
	}
	return log{entries, total - len(entries)}
}
