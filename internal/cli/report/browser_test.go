package report

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/faultcsi/faultcsi/internal/testing/browser"
)

func pageOf(t *testing.T, run Run) []byte {
	t.Helper()
	var page bytes.Buffer
	if err := WriteHTML(&page, run); err != nil {
		t.Fatal(err)
	}
	return page.Bytes()
}

// showAll opens what is folded, and has the browser lay out what is off the screen.
const showAll = `document.querySelectorAll("details").forEach(d => d.open = true),
	document.querySelectorAll(".trial").forEach(s => s.style.contentVisibility = "visible"), true`

// TestThePageInABrowser shares one browser, since starting it takes longer than all the rest.
func TestThePageInABrowser(t *testing.T) {
	b := browser.Start(t)
	b.Screen(1280, "light")
	b.Open(pageOf(t, sampleRun()))
	checkOrder(t, b)
	checkKeyboard(t, b)
	checkChart(t, b)
	checkContrast(t, b)
	checkHostileText(t, b)
	checkOvernight(t, b)
}

func checkOrder(t *testing.T, b *browser.Browser) {
	// Each row's link must lead to a section about the same fault.
	got := browser.Eval[[]string](b, `[...document.querySelectorAll(".verdicts a")].map(a => document.querySelector(a.hash + " h2").textContent.split(" ")[0])`)
	if !slices.Equal(got, sampleOrder) {
		t.Errorf("the table leads to %v, want %v", got, sampleOrder)
	}
	if got := browser.Eval[string](b, `document.querySelector("#trial-1 .command").textContent`); got != "faultcsi run 'my trials/power-loss.yaml'" {
		t.Errorf("the command to replay is %q", got)
	}
}

func checkKeyboard(t *testing.T, b *browser.Browser) {
	// To the first row, to its trial, past the link back to the table, and into the log.
	for _, key := range []browser.Key{browser.Tab, browser.Enter, browser.Tab, browser.Tab, browser.Enter} {
		b.Press(key)
		browser.Eval[bool](b, `new Promise(done => requestAnimationFrame(() => requestAnimationFrame(() => done(true))))`)
	}
	log := browser.Eval[string](b, `document.querySelector("#trial-1 details[open]")?.innerText ?? "closed"`)
	for _, want := range []string{"has fired", "failed ×19", "not ready", "Restarts", "Events", "code = Internal"} {
		if !strings.Contains(log, want) {
			t.Errorf("the keyboard led to a log that lacks %q: %s", want, log)
		}
	}
}

func checkChart(t *testing.T, b *browser.Browser) {
	browser.Eval[bool](b, showAll)
	for _, width := range []int{1280, 320} {
		b.Screen(width, "light")
		for selector, want := range map[string][2]float64{".band": {10, 20}, ".lane .fired": {10, 20}, ".lane .bad": {11, 30}, ".lane .changing": {22, 25}} {
			got := browser.Eval[[2]float64](b, fmt.Sprintf(`{
				const axis = document.querySelector(".lane > div").getBoundingClientRect(), mark = document.querySelector(%q).getBoundingClientRect();
				[mark.left, mark.right].map(x => 40 * (x - axis.left) / axis.width) }`, selector))
			if math.Abs(got[0]-want[0]) > 0.3 || math.Abs(got[1]-want[1]) > 0.3 {
				t.Errorf("at %d pixels, %s covers the seconds %v, want %v", width, selector, got, want)
			}
		}
		checkFits(t, b)
	}
	shapes := browser.Eval[[]string](b, `[...document.querySelector(".legend").querySelectorAll("i")].map(i => getComputedStyle(i)).map(s =>
		[s.height, s.borderTopStyle, s.borderRadius, s.rotate, s.clipPath, s.backgroundImage == "none"].join())`)
	if len(slices.Compact(slices.Sorted(slices.Values(shapes)))) != len(shapes) {
		t.Errorf("two kinds of mark differ only in colour: %q", shapes)
	}
}

func checkFits(t *testing.T, b *browser.Browser) {
	t.Helper()
	if extra := browser.Eval[int](b, `document.documentElement.scrollWidth - document.documentElement.clientWidth`); extra > 0 {
		t.Errorf("the page is %d pixels wider than the screen", extra)
	}
}

// checkContrast holds all text to the ratio of 4.5 that the Web Content Accessibility Guidelines ask for.
func checkContrast(t *testing.T, b *browser.Browser) {
	for scheme, wantDark := range map[string]bool{"light": false, "dark": true} {
		b.Screen(1280, scheme)
		got := browser.Eval[struct{ Page, Least float64 }](b, `{
			const light = colour => colour.match(/[\d.]+/g).slice(0, 3).map(c => c / 255).map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
				.reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
			const behind = e => getComputedStyle(e).backgroundColor.startsWith("rgb(") ? light(getComputedStyle(e).backgroundColor) : behind(e.parentElement);
			const ratios = [...document.body.querySelectorAll("*")].filter(e => e.textContent).map(e => light(getComputedStyle(e).color) / behind(e));
			({page: behind(document.body), least: Math.min(...ratios.map(r => Math.max(r, 1 / r)))}) }`)
		if got.Least < 4.5 || (got.Page < 0.5) != wantDark {
			t.Errorf("%s: the page's luminance is %.2f, and the least contrast %.1f", scheme, got.Page, got.Least)
		}
	}
}

func checkHostileText(t *testing.T, b *browser.Browser) {
	const structure = `[...document.querySelectorAll("*")].map(e => e.tagName + ":" + e.getAttributeNames()).join(" ")`
	b.Screen(320, "light")
	b.Open(pageOf(t, hostileRun()))
	if got := browser.Eval[string](b, structure); strings.Contains(got, "SCRIPT") || strings.Contains(got, "IMG") || strings.Contains(got, "onfocus") {
		t.Errorf("text became markup: %s", got)
	}
	for _, selector := range []string{"title", "h1", ".notice", ".verdicts a", ".target", ".trial h2", ".remark", ".lane .step", ".log .is-bad", ".log .is-warning", ".log .is-failed"} {
		if got := browser.Eval[string](b, fmt.Sprintf(`document.querySelector(%q).textContent`, selector)); !strings.Contains(got, hostileShown) {
			t.Errorf("%s reads %q", selector, got)
		}
	}
	if got := browser.Eval[string](b, `document.querySelector(".replay pre").textContent`); got != ShellQuote(hostile) {
		t.Errorf("the command to replay reads %q", got)
	}
	browser.Eval[bool](b, showAll)
	checkFits(t, b)
	if loaded := slices.DeleteFunc(b.Requests, func(url string) bool { return url == "data:," }); len(loaded) != 1 {
		t.Errorf("the page should load only itself, not %q", loaded)
	}
}

func checkOvernight(t *testing.T, b *browser.Browser) {
	run := overnightRun()
	page := pageOf(t, run)
	b.Screen(1280, "light")
	b.Open(page)
	got := browser.Eval[struct{ Rows, Charts, MostMarks int }](b, `({
		rows: document.querySelectorAll(".verdicts tbody tr").length, charts: document.querySelectorAll(".chart").length,
		mostMarks: Math.max(...[...document.querySelectorAll(".lane > div")].map(lane => lane.children.length))})`)
	if got.Rows != len(run.Trials) || got.Charts != drawnTrials || got.MostMarks > 1000 || len(page) > 8<<20 {
		t.Errorf("a night of %d trials gives %d bytes and %+v", len(run.Trials), len(page), got)
	}
}
