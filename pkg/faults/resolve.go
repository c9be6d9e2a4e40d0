package faults

import (
	"errors"
	"fmt"
	"slices"
)

// Setting is the rules that one source sets.
type Setting struct {
	Text string `json:"text"`
	// BadKey says what is wrong with a key that was meant to hold rules.
	BadKey string `json:"badKey,omitempty"`
}

// SettingIn finds the rules among an object's annotations, as RulesIn does.
func SettingIn(annotations map[string]string) (setting Setting, set bool) {
	text, set, badKey := RulesIn(annotations)
	if badKey != nil {
		return Setting{Text: text, BadKey: badKey.Error()}, true
	}
	return Setting{Text: text}, set
}

// Parse reads the setting's text, which a bad key makes invalid.
func (s Setting) Parse() (List, error) {
	if s.BadKey != "" {
		return List{}, errors.New(s.BadKey)
	}
	return ParseList(s.Text)
}

// Settings has an entry for each source that sets rules, even if only None.
type Settings map[Source]Setting

// precedence has the sources, strongest first.
var precedence = []Source{FromNode, FromVolume, FromClaim, FromNamespace, FromParameters}

// WeakerThan reports whether other's rules override those of s.
func (s Source) WeakerThan(other Source) bool {
	return slices.Index(precedence, s) > slices.Index(precedence, other)
}

// Below returns the settings that a source overrides, or inherits from.
func (s Settings) Below(source Source) Settings {
	below := Settings{}
	for other, setting := range s {
		if other.WeakerThan(source) {
			below[other] = setting
		}
	}
	return below
}

// SourcedRule is a rule with the kind of object that it is written on, which
// decides whether it is accepted.
type SourcedRule struct {
	Rule
	Source Source
}

// Resolution is the outcome of a volume's or a node's settings.
type Resolution struct {
	// Source is the strongest that is set, and Text is its text. Both are empty if none is.
	Source Source
	Text   string
	Rules  []SourcedRule
	// Err says why the text on ErrSource is invalid. There are then no Rules.
	Err       error
	ErrSource Source
}

// Resolve works out which rules apply. The driver and its clients both use it.
//
// The strongest source that is set decides. Where its text says inherit, the rules
// that the weaker sources resolve to stand in that place. There are at most MaxRules.
func Resolve(settings Settings) Resolution {
	for _, source := range precedence {
		if setting, set := settings[source]; set {
			resolution := Resolution{Source: source, Text: setting.Text}
			resolution.Rules, resolution.ErrSource, resolution.Err = expand(settings, source)
			return resolution
		}
	}
	return Resolution{}
}

// expand returns a source's own and inherited rules, or an error and the source that has it.
func expand(settings Settings, source Source) ([]SourcedRule, Source, error) {
	list, err := settings[source].Parse()
	if err != nil {
		return nil, source, err
	}
	var rules []SourcedRule
	written := map[string]bool{}
	for _, rule := range list.Rules {
		rules = append(rules, SourcedRule{rule, source})
		written[rule.String()] = true
	}
	if list.Inherit == nil {
		return rules, "", nil
	}
	below := Resolve(settings.Below(source))
	if below.Err != nil {
		return nil, below.ErrSource, below.Err
	}
	// A rule that both sources have is one rule, and would otherwise strike twice.
	inherited := slices.DeleteFunc(below.Rules, func(rule SourcedRule) bool {
		return list.Inherit.LeavesOut(rule.Fault) || written[rule.String()]
	})
	if total := len(rules) + len(inherited); total > MaxRules {
		return nil, source, fmt.Errorf("with the inherited ones there are %d rules, and the limit is %d", total, MaxRules)
	}
	return slices.Insert(rules, list.Inherit.At, inherited...), "", nil
}
