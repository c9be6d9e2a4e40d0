package faults

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// token is a bare word, or a key with its value.
type token struct {
	word     string
	value    string
	hasValue bool
	// afterComma is set if a comma stands between it and the token before.
	afterComma bool
}

// closingQuotes include the curly ones that word processors and chat tools put in.
var closingQuotes = map[rune]rune{'"': '"', '\'': '\'', '“': '”', '‘': '’'}

func isSpace(r rune) bool     { return unicode.IsSpace(r) || r == '\uFEFF' }
func isBlank(r rune) bool     { return isSpace(r) && r != '\n' }
func isSeparator(r rune) bool { return isSpace(r) || r == ',' || r == ';' }
func endsValue(r rune) bool   { return isSeparator(r) || r == '#' }
func endsWord(r rune) bool    { return endsValue(r) || r == '=' }

// lexer holds the text that has not been read yet.
type lexer struct{ rest string }

// next returns the next token, or false at the end of the text.
func (l *lexer) next() (token, bool, error) {
	var afterComma bool
	for {
		separators := l.until(func(r rune) bool { return !isSeparator(r) })
		afterComma = afterComma || strings.Contains(separators, ",")
		if !strings.HasPrefix(l.rest, "#") {
			break
		}
		_, l.rest, _ = strings.Cut(l.rest, "\n")
	}
	if l.rest == "" {
		return token{}, false, nil
	}
	t := token{word: l.until(endsWord), afterComma: afterComma}
	if t.word == "" {
		return t, false, errors.New("an = has no option's name before it")
	}
	l.rest = strings.TrimLeftFunc(l.rest, isBlank)
	if l.rest, t.hasValue = strings.CutPrefix(l.rest, "="); t.hasValue {
		var err error
		if t.value, err = l.value(); err != nil {
			return t, false, fmt.Errorf("option %s: %w", echo(t.word), err)
		}
	}
	return t, true, nil
}

func (l *lexer) until(stop func(rune) bool) string {
	end := strings.IndexFunc(l.rest, stop)
	if end < 0 {
		end = len(l.rest)
	}
	text := l.rest[:end]
	l.rest = l.rest[end:]
	return text
}

func (l *lexer) value() (string, error) {
	spaced := l.until(func(r rune) bool { return !isBlank(r) }) != ""
	opening, width := utf8.DecodeRuneInString(l.rest)
	if closing, isQuote := closingQuotes[opening]; isQuote {
		l.rest = l.rest[width:]
		return l.quoted(closing)
	}
	value := l.unquoted()
	// In "message= times=3" the second option is not the first one's value.
	isNextOption := strings.Contains(value, "=") || strings.HasPrefix(strings.TrimLeftFunc(l.rest, isBlank), "=")
	if value == "" || spaced && isNextOption {
		return "", errors.New(`the value is missing; an empty one is written ""`)
	}
	return value, nil
}

// unquoted reads up to a separator. A comma between braces is not one, since it is
// part of a glob such as *.{wal,db}.
func (l *lexer) unquoted() string {
	start := l.rest
	value := l.until(endsValue)
	for strings.Count(value, "{") > strings.Count(value, "}") && closesBrace(l.rest) {
		l.rest = l.rest[len(","):]
		l.until(endsValue)
		value = start[:len(start)-len(l.rest)]
	}
	return value
}

// closesBrace reports whether a comma leads on to a closing brace within one word.
func closesBrace(text string) bool {
	end := strings.IndexFunc(text, func(r rune) bool { return r == '}' || r != ',' && endsValue(r) })
	return strings.HasPrefix(text, ",") && end >= 0 && text[end] == '}'
}

// quoted reads up to the closing quote. Between double quotes, \" and \\ stand
// for their second character; every other backslash is itself.
func (l *lexer) quoted(closing rune) (string, error) {
	var value strings.Builder
	for l.rest != "" {
		r, width := utf8.DecodeRuneInString(l.rest)
		l.rest = l.rest[width:]
		switch {
		case r == closing:
			if l.until(endsValue) != "" {
				return "", errors.New(`text follows the closing quote; write a quote inside double quotes as \"`)
			}
			return value.String(), nil
		case closing == '"' && r == '\\' && (strings.HasPrefix(l.rest, `"`) || strings.HasPrefix(l.rest, `\`)):
			r, l.rest = rune(l.rest[0]), l.rest[1:]
		}
		value.WriteRune(r)
	}
	return "", fmt.Errorf("the closing %c is missing", closing)
}

var quoteEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// Quote writes an option's value so that Parse reads it back.
func Quote(value string) string {
	first, _ := utf8.DecodeRuneInString(value)
	if _, isQuote := closingQuotes[first]; value == "" || isQuote || strings.ContainsFunc(value, endsWord) {
		return `"` + quoteEscapes.Replace(value) + `"`
	}
	return value
}
