package terminal

import (
	"strings"
	"text/tabwriter"
	"unicode"
)

// Table aligns rows as kubectl does.
func Table(rows [][]string) string {
	var aligned strings.Builder
	columns := tabwriter.NewWriter(&aligned, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = OneLine(cell)
		}
		_, _ = columns.Write([]byte(strings.Join(cells, "\t") + "\n")) // a Builder cannot fail
	}
	_ = columns.Flush()
	var text strings.Builder
	for line := range strings.Lines(aligned.String()) {
		text.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	return text.String()
}

// OneLine keeps a message, which anyone may have written into an annotation,
// from breaking a table or passing for several lines.
func OneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
