package faults

import (
	"slices"
	"strings"
	"testing"
)

func TestPathGlobs(t *testing.T) {
	files := []string{".", "f", "x.db", "a", "a/f", "a/b/c/f", "a/wal/1", "wal/2", "wal/old/3.wal", "ab/f"}
	for glob, c := range map[string]struct{ matches, directory string }{
		"f":          {"f a/f a/b/c/f ab/f", ""},
		"/f":         {"f", ""},
		"./a/f":      {"a/f", "a"},
		"a/*":        {"a/f", "a"},
		"a/**":       {"a a/f a/b/c/f a/wal/1", "a"},
		"a/":         {"a a/f a/b/c/f a/wal/1", "a"},
		"**/wal/*":   {"a/wal/1 wal/2", ""},
		"*.{wal,db}": {"x.db wal/old/3.wal", ""},
		"/":          {".", ""},
		"/data/x/*":  {"", "data/x"},
	} {
		rule := mustRule("io-error path=" + Quote(glob))
		got := slices.DeleteFunc(slices.Clone(files), func(file string) bool { return !matchPath(pathOption.of(rule), file) })
		if strings.Join(got, " ") != c.matches || rule.Directory() != c.directory {
			t.Errorf("%s matches %q in directory %q, want %q in %q", glob, got, rule.Directory(), c.matches, c.directory)
		}
	}
}

func TestGlobsThatWouldSlowEveryOperationAreRefused(t *testing.T) {
	for _, glob := range []string{strings.Repeat("{a,b}", 30), strings.Repeat("{a,", 100) + strings.Repeat("}", 100), strings.Repeat("**/a/", 9)} {
		if _, err := Parse("io-error path=" + Quote(glob)); err == nil || !strings.Contains(err.Error(), "too intricate") {
			t.Errorf("%s: got %v", glob, err)
		}
	}
}

func TestBracesNeedNoQuotes(t *testing.T) {
	rules, err := Parse("io-error path=*.{wal,db} op=read,write, bad-read")
	if err != nil || len(rules) != 2 || pathOption.of(rules[0]) != "*.{wal,db}" {
		t.Fatalf("got %v, %v", rules, err)
	}
}
