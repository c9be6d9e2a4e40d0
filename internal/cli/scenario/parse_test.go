package scenario

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/faultcsi/faultcsi/internal/cli/report"
	"github.com/faultcsi/faultcsi/internal/testing/seeded"
)

func mustParse(t *testing.T, text string) *Scenario {
	t.Helper()
	s, err := Parse("s.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestEachWayToWriteAScenario(t *testing.T) {
	want := &Scenario{
		Workload: []string{"sts/db"}, Check: "true", Expect: []report.Verdict{report.Recovered},
		Steps: []Step{{Verb: Inject, Argument: "disk-full free=1Mi"}, {Verb: Fired, Timeout: time.Minute}, {Verb: Heal}},
	}
	const plain = "workload: sts/db\ncheck: true\nexpect: recovered\nsteps:\n- inject: disk-full free=1Mi\n- fired:\n  timeout: 1m\n- heal\n"
	for name, text := range map[string]string{
		"plain":         plain,
		"from Windows":  "\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n"),
		"with dividers": "# a comment\n---\n" + plain + "---\n",
		"with no colon": strings.Replace(plain, "inject:", "inject", 1),
		"as JSON": `{"workload": ["sts/db"], "check": "true", "expect": ["recovered"],
			"steps": [{"inject": "disk-full free=1Mi"}, {"timeout": "60s", "fired": null}, "heal"]}`,
	} {
		if got := mustParse(t, text); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
}

func TestMistakesAreNamedWithTheirLines(t *testing.T) {
	for text, want := range map[string]string{
		"":                                      "the file is empty",
		"- check":                               "s.yaml:1: a scenario is a mapping",
		"name: x":                               "needs from 1 to 1000 steps",
		"chek: x\nsteps: [check]":               `s.yaml:1: unknown key "chek"`,
		"check: a\ncheck: b\nsteps: [check]":    `s.yaml:2: the key "check" comes twice`,
		"check: [ -f x ]\nsteps: [check]":       "put it in quotes",
		"steps:\n- check\n- wait":               `s.yaml:3: unknown step "wait"`,
		"steps:\n- inject: disk-ful":            `s.yaml:2: inject: unknown fault "disk-ful": did you mean "disk-full"?`,
		"steps:\n- inject: driver-down":         "set it with inject-node",
		"steps:\n- inject-node: disk-full":      "a Node takes only",
		"steps:\n- inject: none":                "give one or more rules",
		"steps:\n- inject":                      "inject needs an argument",
		"steps:\n- check: ./check.sh":           "check takes no argument",
		"steps:\n- hold: 5":                     `"5" is not a time`,
		"steps:\n- hold: 5s\n  run: x":          `s.yaml:3: a step has one verb`,
		"steps:\n- hold: 5s\n  expect: x":       "hold prints nothing",
		"steps:\n- check:\n  target: job/x":     `s.yaml:3: target: "job" is no kind`,
		"steps:\n- heal":                        "heal comes before any rule",
		"steps:\n- replace-claim":               "needs a namespace of the scenario's own",
		"setup: x\nsteps: [restore]":            "comes before any snapshot",
		"setup: x\nsteps: [check, setup]":       "setup comes once",
		"setup: x\nworkload: a\nsteps: [check]": "choose a running application",
		"steps: [check]\nexpect: fine":          `s.yaml:2: unknown verdict "fine"`,
		"steps: [check]\n---\nname: second":     "s.yaml:3: a document after the first",
		"apiVersion: v1\nkind: Pod":             "this is a Kubernetes object",
		"steps: &a [*a]":                        "unknown step",
		strings.Repeat("#", maxBytes+1):         "up to 1 MiB",
	} {
		if _, err := Parse("s.yaml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", text, err, want)
		}
	}
}

func TestWhatIsSavedReadsBackTheSame(t *testing.T) {
	// Such pieces are what YAML reads as something other than text.
	pieces := rapid.SampledFrom([]string{"x", " ", "\n", "\t", "\r", ": ", " #", "'", `"`, `\`, "- ", "[", "{", "~", "null", "true", "1", "é", "\x1b", "---", "|"})
	text := rapid.Map(rapid.SliceOfN(pieces, 1, 5), func(p []string) string { return strings.Join(p, "") }).
		Filter(func(s string) bool { return strings.TrimSpace(s) != "" })
	seeded.Check(t, func(t *rapid.T) {
		want := &Scenario{Name: text.Draw(t, "name"), Setup: text.Draw(t, "setup"), Check: text.Draw(t, "check"), Patience: time.Minute, Steps: []Step{
			{Verb: Run, Argument: text.Draw(t, "command"), Expect: text.Draw(t, "expect")},
			{Verb: Reattach, Target: "data-*", Timeout: time.Second},
			{Verb: Recover},
		}}
		saved, err := want.Marshal()
		if err != nil {
			t.Fatal(err)
		}
		if got, err := Parse("s.yaml", saved); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %#v, %v from\n%s", got, err, saved)
		}
	})
}

func TestSaveOverwritesNothing(t *testing.T) {
	dir := t.TempDir()
	save := func(check string) string {
		path, err := Save(dir, &Scenario{Check: check, Steps: []Step{{Verb: Inject, Argument: "io-error path=wal/x", Target: "data"}}})
		if err != nil {
			t.Fatal(err)
		}
		return path
	}
	first, second, again := save("a"), save("b"), save("a")
	if first != filepath.Join(dir, "io-error-path-wal-x-on-pvc-data.yaml") || second == first || again != first {
		t.Errorf("saved as %s, %s and %s", first, second, again)
	}
	if text, err := os.ReadFile(first); err != nil || !strings.Contains(string(text), "check: a") {
		t.Errorf("the first file has %q, %v", text, err)
	}
}

func TestTheScriptHasWhatTheFileLeavesUnsaid(t *testing.T) {
	for text, want := range map[string]string{
		"setup: x\ncheck: y\nsteps: [inject disk-full, hold 1s]":    "setup, check, inject, hold, recover",
		"setup: x\ncheck: y\nsteps: [inject quota-exceeded, setup]": "inject, setup, recover",
		"steps: [check, inject disk-full, recover]":                 "check, inject, recover",
		"steps: [inject disk-full, run x, heal]":                    "inject, run, heal",
	} {
		var got []string
		for _, step := range mustParse(t, text).script() {
			got = append(got, step.Verb)
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("%q: got %v, want %s", text, got, want)
		}
	}
}
