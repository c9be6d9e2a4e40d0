package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/faultcsi/faultcsi/internal/cli/terminal"
)

const (
	// tableRows is room for every fault on a few claims, and keeps a night's run from flooding the screen.
	tableRows = 200
	// tableRemark is the most characters of a remark. The progress lines above the table have it whole.
	tableRemark = 72
)

// Table lists the trials worst first, and then the commands that replay the findings.
func (r Run) Table() string {
	if len(r.Trials) == 0 {
		return ""
	}
	shown, rest := variety(r.sorted(), tableRows)
	rows := [][]string{{"VERDICT", "RULE", "TARGET", "RECOVERY", "WHY"}}
	var replays []string
	for _, t := range shown {
		rows = append(rows, []string{t.label(), t.subject(), t.Target, t.recovery(), clip(strings.Join(t.Remarks(), " "), tableRemark)})
		if t.Finding() && len(t.Replay) > 0 {
			replays = append(replays, "  "+ShellQuote(t.Replay...)+"\n")
		}
	}
	text := terminal.Table(rows)
	if len(rest) > 0 {
		text += fmt.Sprintf("… and %s\n", english.Plural(len(rest), "more trial", ""))
	}
	if len(replays) > 0 {
		text += "\nTo replay the findings:\n" + strings.Join(replays, "")
	}
	return terminal.Escape(text)
}

func (t Trial) recovery() string {
	if t.Recovery == 0 {
		return ""
	}
	return Brief(t.Recovery)
}

// variety picks up to limit trials, in their order. A long run finds the same flaw again
// and again, so one trial of each kind is picked before a second of any.
func variety(trials []Trial, limit int) (picked, rest []Trial) {
	if len(trials) <= limit {
		return trials, nil
	}
	type kind struct{ fault, label string }
	seen := map[kind]int{}
	repeat, indexes := make([]int, len(trials)), make([]int, len(trials))
	for i, t := range trials {
		repeat[i], indexes[i] = seen[kind{t.Fault, t.label()}], i
		seen[kind{t.Fault, t.label()}]++
	}
	slices.SortStableFunc(indexes, func(a, b int) int { return repeat[a] - repeat[b] })
	inOrder := func(indexes []int) (some []Trial) {
		for _, i := range slices.Sorted(slices.Values(indexes)) {
			some = append(some, trials[i])
		}
		return some
	}
	return inOrder(indexes[:limit]), inOrder(indexes[limit:])
}

// clip shortens text to at most limit characters.
func clip(text string, limit int) string {
	if short := fmt.Sprintf("%.*s", limit, text); len(short) == len(text) {
		return text
	}
	return fmt.Sprintf("%.*s…", limit-1, text)
}
