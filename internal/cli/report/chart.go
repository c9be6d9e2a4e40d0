package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/faultcsi/faultcsi/internal/cli/timeline"
)

const (
	// resolution is about three pixels of a wide screen, in percent. Marks that are closer are
	// drawn as one, so that a chart's size does not grow with its timeline's.
	resolution = 0.3
	// lanesOfAKind keeps a namespace with many pods or rules to about a screen.
	lanesOfAKind = 12
	mostTicks    = 6
	tipText      = 160
)

// chart is a timeline laid out in percent of its length, so that it fits any screen.
type chart struct {
	Rows []row
	// Bands shade the faults' windows across all rows.
	Bands []mark
	Ticks []mark
	// Hidden counts the lanes that there was no room for.
	Hidden int
}

type row struct {
	Kind, Name string
	Marks      []mark
}

type mark struct {
	Style       style
	Left, Width float64
	Text        string
	// Merged counts the further items that the mark stands for.
	Merged int
}

// Labelled is true for a mark that shows its text. The others have it as a tooltip.
func (m mark) Labelled() bool { return m.Style == stepped }

// scale places times on a chart.
type scale struct {
	start  time.Time
	length time.Duration
}

func (s scale) percent(t time.Time) float64 {
	return min(max(100*float64(t.Sub(s.start))/float64(s.length), 0), 100)
}

func newChart(tl *timeline.Timeline, all lanes) *chart {
	s := scale{tl.Start, max(tl.End.Sub(tl.Start), time.Second)}
	shown := busiest(all)
	c := &chart{Ticks: s.ticks(), Hidden: len(all) - len(shown)}
	for _, l := range shown {
		c.Rows = append(c.Rows, row{l.kind, l.name, s.marks(l.items)})
	}
	var windows []item
	for _, fault := range tl.Faults {
		if !fault.Fired.IsZero() {
			windows = append(windows, item{style: inForce, start: fault.Fired, end: cmp.Or(fault.Ended, tl.End)})
		}
	}
	c.Bands = s.marks(windows)
	return c
}

// busiest keeps the lanes of each kind in which most happened, in their order.
func busiest(all lanes) lanes {
	ranked := slices.SortedStableFunc(slices.Values(all), func(a, b lane) int { return len(b.items) - len(a.items) })
	counts, kept := map[string]int{}, map[[2]string]bool{}
	for _, l := range ranked {
		counts[l.kind]++
		kept[[2]string{l.kind, l.name}] = counts[l.kind] <= lanesOfAKind
	}
	return slices.DeleteFunc(slices.Clone(all), func(l lane) bool { return !kept[[2]string{l.kind, l.name}] })
}

func (s scale) marks(items []item) (marks []mark) {
	var placed []mark
	for _, it := range items {
		m := mark{Style: it.style, Left: s.percent(it.start), Text: clip(it.text, tipText)}
		if !it.style.isPoint() {
			m.Width = max(s.percent(it.end)-m.Left, 0)
		} else if it.end.After(it.start) { // an event that was repeated shows at its last time too
			placed = append(placed, mark{Style: m.Style, Left: s.percent(it.end), Text: m.Text})
		}
		placed = append(placed, m)
	}
	slices.SortStableFunc(placed, func(a, b mark) int { return cmp.Compare(a.Left, b.Left) })

	latest := map[style]int{}
	for _, m := range placed {
		i, seen := latest[m.Style]
		isWideLabel := m.Labelled() && (m.Width >= resolution || seen && marks[i].Width >= resolution)
		if !seen || isWideLabel || m.Left > marks[i].Left+marks[i].Width+resolution {
			latest[m.Style], marks = len(marks), append(marks, m)
			continue
		}
		marks[i].Merged++
		if !m.Style.isPoint() {
			marks[i].Width = max(marks[i].Width, m.Left+m.Width-marks[i].Left)
		}
	}
	for i := range marks {
		marks[i].Left, marks[i].Width = hundredths(marks[i].Left), hundredths(marks[i].Width)
	}
	return marks
}

func hundredths(x float64) float64 { return math.Round(100*x) / 100 }

// ticks marks the axis at round times.
func (s scale) ticks() (ticks []mark) {
	interval := time.Second
	for _, factor := range []float64{2, 2.5, 2, 1.5, 2, 2, 2, 2.5, 2, 1.5, 2, 2} { // 2s, 5s, 10s, 15s, 30s, 1m, 2m … 1h
		if s.length/interval >= mostTicks {
			interval = time.Duration(float64(interval) * factor)
		}
	}
	for s.length/interval >= mostTicks {
		interval *= 2
	}
	for offset := time.Duration(0); offset < s.length-interval/3; offset += interval {
		label := strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(offset.String())
		ticks = append(ticks, mark{Left: hundredths(s.percent(s.start.Add(offset))), Text: label})
	}
	return ticks
}

// Tip is the mark's text, with a word on what else it stands for.
func (m mark) Tip() string {
	if m.Merged == 0 {
		return m.Text
	}
	return fmt.Sprintf("%s (and %d more)", m.Text, m.Merged)
}
