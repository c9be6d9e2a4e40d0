package faults

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// longestEcho bounds how much of a user's text an error repeats.
const longestEcho = 64

var wordJoiners = strings.NewReplacer("-", "", "_", "")

// fold reduces a name to what matters in it: not letter case, nor how its
// words are joined.
func fold(name string) string { return wordJoiners.Replace(strings.ToLower(name)) }

func echo(text string) string { return fmt.Sprintf("%.*q", longestEcho, text) }

// unknown reports a word that is none of the valid ones.
func unknown(what, word string, valid []string) error {
	return fmt.Errorf("unknown %s %s: did you mean %q?", what, echo(word), nearest(word, valid))
}

func nearest(word string, valid []string) string {
	word = fold(fmt.Sprintf("%.*s", longestEcho, word))
	cost := func(candidate string) int {
		candidate = fold(candidate)
		// Someone who typed a whole part of a name is closer than edits suggest.
		if len(word) > 3 && strings.Contains(candidate, word) {
			return 1
		}
		return levenshtein.ComputeDistance(word, candidate)
	}
	return slices.MinFunc(valid, func(a, b string) int { return cost(a) - cost(b) })
}

// CheckKey refuses an annotation or parameter key that is a near miss of
// RulesKey, since its rules would otherwise be ignored in silence.
func CheckKey(key string) error {
	const mostEdits = 3
	// Judging a key is slow, and every claim has several of Kubernetes' own.
	if key == RulesKey || key == StatusKey || key == RevisionKey || key == FileLayerKey || strings.Contains(key, "kubernetes.io/") {
		return nil
	}
	folded := fold(key)
	if strings.HasPrefix(folded, "faultcsi/") || strings.HasPrefix(folded, DriverName+"/fault") ||
		folded == DriverName+"/rules" || levenshtein.ComputeDistance(folded, RulesKey) <= mostEdits {
		return unknown("key", key, []string{RulesKey})
	}
	return nil
}

// RulesIn finds the rules among an object's annotations. A misspelt key counts as
// setting them, and comes with the error that makes them invalid.
func RulesIn(annotations map[string]string) (text string, set bool, badKey error) {
	text, set = annotations[RulesKey]
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if err := CheckKey(key); err != nil {
			if !set {
				text = annotations[key]
			}
			return text, true, err
		}
	}
	return text, set, nil
}
