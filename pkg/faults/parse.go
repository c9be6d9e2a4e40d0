package faults

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// The most that one annotation or parameter may hold.
const (
	MaxText  = 16 << 10
	MaxRules = 64
)

// None is the text that sets no rules, and so overrides inherited ones.
const None = "none"

var lineEnds = regexp.MustCompile(`\r+\n`)

// Parse reads the text of an annotation or parameter. Its error gives the cause
// and, where there is one, the nearest valid spelling.
func Parse(text string) ([]Rule, error) {
	if len(text) > MaxText {
		return nil, fmt.Errorf("the rules take %d bytes, and the limit is %d", len(text), MaxText)
	}
	return parse(text)
}

// ParseStored reads back one rule's String, which quoting may have taken past MaxText.
func ParseStored(text string) (Rule, error) {
	rules, err := parse(text)
	if err != nil {
		return Rule{}, err
	}
	if len(rules) != 1 {
		return Rule{}, fmt.Errorf("%s is not one rule", echo(text))
	}
	return rules[0], nil
}

func parse(text string) ([]Rule, error) {
	if !utf8.ValidString(text) {
		return nil, errors.New("the rules are not UTF-8 text")
	}
	var p parser
	words := lexer{rest: lineEnds.ReplaceAllString(text, "\n")}
	for {
		t, ok, err := words.next()
		switch {
		case err != nil:
		case !ok:
			return p.finish()
		case t.hasValue:
			err = p.setOption(t)
		default:
			err = p.bareWord(t.word)
		}
		if err != nil {
			return nil, err
		}
	}
}

type parser struct {
	rules []Rule
	none  bool
	// last is the option just read, which a bare word may continue if it is a list.
	last Option
}

func (p *parser) bareWord(word string) error {
	if fold(word) == None {
		p.none, p.last = true, Option{}
		return nil
	}
	if fault, ok := catalogue[fold(word)]; ok {
		if len(p.rules) == MaxRules {
			return fmt.Errorf("there are more than %d rules", MaxRules)
		}
		p.rules, p.last = append(p.rules, Rule{Fault: fault, values: map[string]value{}}), Option{}
		return nil
	}
	if len(p.rules) > 0 {
		rule := p.rules[len(p.rules)-1]
		if p.last.List && rule.set(p.last, rule.values[p.last.Name].String()+","+word) == nil {
			return nil
		}
		if o, err := rule.Fault.option(word); err == nil {
			return fmt.Errorf("%s: %s needs a value: did you mean %s=%s?", rule.Fault.Name, o.Name, o.Name, o.Placeholder)
		}
	}
	valid := append(Names(), None)
	switch {
	case p.last.List:
		return unknown("fault or "+p.last.Name, word, slices.Concat(valid, p.last.Choices))
	case p.last.FreeText:
		return fmt.Errorf("%w If it is part of %s=, put the whole value in quotes", unknown("fault", word, valid), p.last.Name)
	}
	return unknown("fault", word, valid)
}

func (p *parser) setOption(t token) error {
	if fault, ok := catalogue[fold(t.word)]; ok {
		return fmt.Errorf("%s is a fault and takes no value: write %s", fault.Name, fault.Usage())
	}
	if len(p.rules) == 0 {
		return fmt.Errorf("option %s comes before any fault: start the rule with the fault's name", echo(t.word))
	}
	rule := p.rules[len(p.rules)-1]
	o, err := rule.Fault.option(t.word)
	if err != nil {
		return err
	}
	if _, twice := rule.values[o.Name]; twice {
		return fmt.Errorf("%s: %s= is given twice", rule.Fault.Name, o.Name)
	}
	p.last = o
	return rule.set(o, t.value)
}

func (p *parser) finish() ([]Rule, error) {
	if p.none && len(p.rules) > 0 {
		return nil, fmt.Errorf("%s means no faults, so it cannot stand beside %s", None, p.rules[0].Fault.Name)
	}
	for _, rule := range p.rules {
		for _, o := range rule.Fault.Options {
			if _, set := rule.values[o.Name]; o.Required && !set {
				return nil, fmt.Errorf("%s needs %s: %s", rule.Fault.Name, o.Usage(), o.Help)
			}
		}
	}
	return p.rules, nil
}

// Format writes rules one to a line, so that Parse reads them back.
func Format(rules []Rule) string {
	if len(rules) == 0 {
		return None
	}
	lines := make([]string, len(rules))
	for i, rule := range rules {
		lines[i] = rule.String()
	}
	return strings.Join(lines, "\n")
}
