// Package terminal keeps text that others wrote from sending commands to the user's
// terminal. Anyone who can annotate a claim decides what its messages say.
package terminal

import (
	"fmt"
	"io"
	"strings"
	"unicode"
)

// Escape spells out control characters other than newline and tab. It spells them
// as JSON does, so that a JSON document keeps its meaning.
func Escape(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			fmt.Fprintf(&escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}

// Escaping returns a writer that escapes what it is given. Each write must be of whole characters.
func Escaping(out io.Writer) io.Writer { return escaping{out} }

type escaping struct{ out io.Writer }

func (e escaping) Write(text []byte) (int, error) {
	if _, err := io.WriteString(e.out, Escape(string(text))); err != nil {
		return 0, err
	}
	return len(text), nil
}
