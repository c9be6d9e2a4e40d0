package faults

import "errors"

// Setting is the rules that one source sets.
type Setting struct {
	Text string `json:"text"`
	// BadKey says what is wrong with a key that was meant to hold rules.
	BadKey string `json:"badKey,omitempty"`
}

// Settings has an entry for each source that sets rules, even if only None.
type Settings map[Source]Setting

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
func Resolve(settings Settings) Resolution {
	for _, source := range []Source{FromNode, FromVolume, FromClaim, FromNamespace, FromParameters} {
		setting, set := settings[source]
		if !set {
			continue
		}
		resolution := Resolution{Source: source, Text: setting.Text}
		rules, err := Parse(setting.Text)
		if setting.BadKey != "" {
			err = errors.New(setting.BadKey)
		}
		if err != nil {
			resolution.Err, resolution.ErrSource = err, source
			return resolution
		}
		for _, rule := range rules {
			resolution.Rules = append(resolution.Rules, SourcedRule{rule, source})
		}
		return resolution
	}
	return Resolution{}
}
