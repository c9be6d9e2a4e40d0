package report

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/term"

	"github.com/faultcsi/faultcsi/internal/cli/terminal"
)

// Progress prints each result as it comes. On a terminal it also keeps a line for each
// running trial below them. It moves the cursor, so it needs a writer that does not escape,
// and escapes the text itself. It is safe for concurrent use.
type Progress struct {
	out io.Writer
	// size returns the terminal's, and is nil if out is no terminal.
	size func() (width, height int)

	mu                 sync.Mutex
	steps              map[string]string // by trial
	finished, expected int
	drawn              int // lines on the screen that the next print replaces
}

// NewProgress prints to out.
func NewProgress(out io.Writer) *Progress {
	p := &Progress{out: out, steps: map[string]string{}}
	if file, isFile := out.(*os.File); isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		p.size = func() (width, height int) {
			width, height, err := term.GetSize(int(file.Fd()))
			if err != nil || width == 0 {
				return 80, 24
			}
			return width, height
		}
	}
	return p
}

// Expect says how many trials there will be in all.
func (p *Progress) Expect(trials int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.expected = trials
}

// Step says what a running trial does now.
func (p *Progress) Step(name, step string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.steps[name] = step
	p.print("")
}

// Finish prints a trial's result in place of its line.
func (p *Progress) Finish(name, result string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.steps, name)
	p.finished++
	p.print(result)
}

// Println prints a line that stays.
func (p *Progress) Println(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.print(text + "\n")
}

// print puts text above the lines of the running trials.
func (p *Progress) print(text string) {
	if text != "" {
		text = terminal.Escape(strings.TrimSuffix(text, "\n")) + "\n"
	}
	if p.size != nil {
		const upAndErase = "\x1b[A\x1b[2K"
		// A line that wrapped or scrolled away could not be erased.
		const noWrap, wrap = "\x1b[?7l", "\x1b[?7h"
		lines := p.running()
		text = "\r" + strings.Repeat(upAndErase, p.drawn) + text + noWrap + strings.Join(lines, "") + wrap
		p.drawn = len(lines)
	}
	_, _ = io.WriteString(p.out, text) // a closed pipe must not stop the clean-up
}

func (p *Progress) running() (lines []string) {
	if len(p.steps) == 0 {
		return nil
	}
	width, height := p.size()
	names := slices.Sorted(maps.Keys(p.steps))
	for _, name := range names[:min(len(names), max(height-2, 0))] {
		line := fmt.Sprintf("…     %-32s %s", name, p.steps[name])
		lines = append(lines, clip(terminal.OneLine(line), width)+"\n")
	}
	count := fmt.Sprint(p.finished)
	if p.expected > 0 {
		count += fmt.Sprintf(" of %d", p.expected)
	}
	return append(lines, fmt.Sprintf("      %s done, %d running\n", count, len(names)))
}
