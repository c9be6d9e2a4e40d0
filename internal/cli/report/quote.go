package report

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// An equals sign is plain only in a flag: a first word with one would be an assignment.
var plainWord = regexp.MustCompile(`^([\w@%+:,./-]+|-[\w@%+:,./=-]*)$`)

// ShellQuote returns a line that gives a POSIX shell exactly these words. It has only
// characters that can be seen, so what a reader pastes is what they read.
func ShellQuote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = quoteWord(word)
	}
	return strings.Join(quoted, " ")
}

func quoteWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	var quoted strings.Builder
	for word != "" {
		r, size := utf8.DecodeRuneInString(word)
		switch {
		case r == '\'':
			quoted.WriteString(`'\''`)
		case r == '\n' || unicode.IsPrint(r) && r != utf8.RuneError: // $(…) would drop a newline
			quoted.WriteRune(r)
		default:
			quoted.WriteString(`'"$(printf '`)
			for _, b := range []byte(word[:size]) {
				fmt.Fprintf(&quoted, `\%03o`, b)
			}
			quoted.WriteString(`')"'`)
		}
		word = word[size:]
	}
	return "'" + quoted.String() + "'"
}
