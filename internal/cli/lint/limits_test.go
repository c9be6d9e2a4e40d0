package lint

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
)

func TestInputPastALimitIsRefusedCheaply(t *testing.T) {
	const mostBytes = 64 << 20
	doubling := []byte("a0: &a0 [x, x]\n")
	for i := range 40 {
		doubling = fmt.Appendf(doubling, "a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for name, c := range map[string]struct{ content, want string }{
		"duplicate keys": {strings.Repeat("a: b\n", 1500), `line 2: the key "a" is already defined at line 1`},
		"deep maps":      {strings.Repeat("{a: ", 9000) + strings.Repeat("}", 9000), "deeper than the limit of 200"},
		"aliases":        {string(doubling), "larger than the limit of 3 MiB"},
		"large document": {"a: " + strings.Repeat("b", 20<<20), "larger than the limit of 3 MiB"},
		"large file":     {strings.Repeat("\n", 33<<20), "larger than the limit of 32 MiB"},
		"many rules":     {"a: &a {faultcsi.io/faults: " + strings.Repeat("disk-full ", 64) + "}\nb: [" + strings.Repeat("*a, ", 2000) + "]", "limit of 10000 rules"},
	} {
		content := []byte(c.content)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		findings := Check("f", content)
		runtime.ReadMemStats(&after)
		var last string
		if len(findings) > 0 {
			last = findings[len(findings)-1].Problem
		}
		if used := after.TotalAlloc - before.TotalAlloc; used > mostBytes || !strings.Contains(last, c.want) {
			t.Errorf("%s: allocated %d MiB and ended with %.100q, want %q", name, used>>20, last, c.want)
		}
	}
}

func TestTheSizeLimitIsForEachDocument(t *testing.T) {
	large := "a: " + strings.Repeat("b", 2<<20) + "\n---\n"
	if got := report(large + large + annotatedWith("Namespace", "faultcsi.io/faults: inherit disk-full")); got != "f:7: ok: Namespace/x: inherit\nf:7: ok: Namespace/x: disk-full" {
		t.Errorf("got %q", got)
	}
}
