package faults

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/faultcsi/faultcsi/internal/testing/seeded"
)

func mustRule(text string) Rule {
	rule, err := ParseStored(text)
	if err != nil {
		panic(err)
	}
	return rule
}

// sequence gives a rule one chance a second, and writes x for each firing.
func sequence(rule Rule, chances int, between func(*Progress)) string {
	progress, result := rule.Start(), make([]byte, chances)
	for i := range result {
		if result[i] = '.'; rule.Chance(&progress, time.Unix(int64(1000+i), 0)) {
			result[i] = 'x'
		}
		between(&progress)
	}
	return string(result)
}

func TestTriggers(t *testing.T) {
	for text, want := range map[string]string{
		"empty-error":                        "xxxxxxxx",
		"empty-error skip=1 times=2":         ".xx.....",
		"empty-error after=2s for=3s":        "..xxx...",
		"empty-error after=2s skip=2 for=2s": "....xx..",
		"empty-error probability=0":          "........",
		"power-loss":                         "x.......",
		"power-loss times=2":                 "xx......",
		// Users' tests rely on a seed's sequence, so it must never change.
		"empty-error probability=0.5 seed=1": ".x.x.....xx..xxx",
	} {
		if got := sequence(mustRule(text), len(want), func(*Progress) {}); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestStoringProgressChangesNothing(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		number := func(name string, least, most int) int { return rapid.IntRange(least, most).Draw(t, name) }
		rule := mustRule(fmt.Sprintf("empty-error times=%d skip=%d after=%ds for=%ds probability=%d%% seed=%d",
			number("times", 1, 20), number("skip", 0, 5), number("after", 0, 5), number("for", 1, 30), number("p", 0, 100), number("seed", 0, 99)))
		restarted := sequence(rule, 40, func(p *Progress) {
			stored, err := json.Marshal(p)
			if *p = (Progress{}); err != nil || json.Unmarshal(stored, p) != nil {
				t.Fatal("progress cannot be stored")
			}
		})
		if straight := sequence(rule, 40, func(*Progress) {}); straight != restarted {
			t.Fatalf("%s and %s", straight, restarted)
		}
	})
}

func TestProbabilityIsTheShareThatFires(t *testing.T) {
	if fired := strings.Count(sequence(mustRule("empty-error probability=25% seed=3"), 10000, func(*Progress) {}), "x"); fired < 2350 || fired > 2650 {
		t.Fatalf("%d of 10000 fired", fired)
	}
}

func TestWhereARuleMayStand(t *testing.T) {
	for _, c := range []struct {
		rule    string
		source  Source
		refused bool
	}{
		{"driver-down", FromNode, false}, {"driver-down", FromClaim, true}, {"driver-down pvc=a", FromNode, true},
		{"driver-crash pvc=a", FromNode, false}, {"disk-full", FromNode, true},
		{"power-loss", FromNamespace, true}, {"power-loss pvc=*", FromNamespace, false}, {"power-loss", FromClaim, false},
	} {
		if err := mustRule(c.rule).CheckSource(c.source); (err != nil) != c.refused {
			t.Errorf("%s on a %s: got %v", c.rule, c.source, err)
		}
	}
}
