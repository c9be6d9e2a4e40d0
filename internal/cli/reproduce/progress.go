package reproduce

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/faultcsi/faultcsi/internal/cli/terminal"
)

// Printer is an Observer that prints each result as it comes. On a terminal it
// also keeps a line for each running example below them.
type Printer struct {
	out      io.Writer
	terminal bool

	mu    sync.Mutex
	steps map[string]string // by fault
	drawn int               // progress lines on the screen
}

// NewPrinter prints to out, which it may redraw if it is a terminal.
func NewPrinter(out io.Writer, isTerminal bool) *Printer {
	return &Printer{out: out, terminal: isTerminal, steps: map[string]string{}}
}

// Stepped implements Observer.
func (p *Printer) Stepped(fault, step string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.steps[fault] = terminal.Escape(step)
	p.print("")
}

// Finished implements Observer.
func (p *Printer) Finished(result Result) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.steps, result.Fault)
	p.print(terminal.Escape(result.String()) + "\n")
}

// print puts text above the progress lines.
func (p *Printer) print(text string) {
	if p.terminal {
		const upAndErase = "\x1b[A\x1b[2K"
		text = "\r" + strings.Repeat(upAndErase, p.drawn) + text
		for _, fault := range slices.Sorted(maps.Keys(p.steps)) {
			text += fmt.Sprintf("…     %-24s %s\n", fault, p.steps[fault])
		}
		p.drawn = len(p.steps)
	}
	_, _ = io.WriteString(p.out, text) // a closed pipe must not stop the cleanup
}

// String is the verdict, with the findings indented below it.
func (r Result) String() string {
	verdict, lines := "ok", slices.Clone(r.Findings)
	switch {
	case r.Err != nil:
		verdict, lines = "FAIL", append(lines, r.Err.Error())
	case r.Skipped != nil:
		verdict, lines = "skip", append(lines, r.Skipped.Error())
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%-5s %s  (%s)\n", verdict, strings.ReplaceAll(r.Rules, "\n", "; "), r.Duration.Round(100*time.Millisecond))
	for _, line := range lines {
		fmt.Fprintf(&text, "      %s\n", strings.ReplaceAll(line, "\n", "\n        "))
	}
	return text.String()
}
